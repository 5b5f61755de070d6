"""Classifiers, which map `Inputs` of shape (tasks, examples, ...) to (tasks, examples, classes) logits."""

from gridfd.diagnosis.networks.classifiers import ImageNetwork, build_classifier
from gridfd.diagnosis.networks.layers import Dense, Network, PreprocessedNetwork

__all__ = ["Dense", "ImageNetwork", "Network", "PreprocessedNetwork", "build_classifier"]
