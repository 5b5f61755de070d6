"""Sources of labelled incidents: simulations, and the user's records, alarm logs and tables."""

from gridfd.diagnosis.datasets.base import SPLITS, Dataset, Installations
from gridfd.diagnosis.datasets.simulated import CommsDataset, CoupledDataset, GridDataset

__all__ = ["SPLITS", "CommsDataset", "CoupledDataset", "Dataset", "GridDataset", "Installations"]
