"""A job prepares its data, trains, evaluates, and writes its outputs to its own directory."""

from gridfd.training.jobs.awareness import AwarenessJob
from gridfd.training.jobs.base import TrainingJob
from gridfd.training.jobs.diagnosis import DiagnosisJob

__all__ = ["AwarenessJob", "DiagnosisJob", "TrainingJob"]
