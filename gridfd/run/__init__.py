"""Experiments and sweeps, from `python -m gridfd.run` or from Python. Only this package uses Hydra."""

from gridfd.run.api import ExperimentResults, compose_job, run_experiment
from gridfd.run.arguments import CONF_DIR
from gridfd.run.command import main

__all__ = ["CONF_DIR", "ExperimentResults", "compose_job", "main", "run_experiment"]
