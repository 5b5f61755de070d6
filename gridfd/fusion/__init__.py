"""Schemes that complete and combine the data of the grid and of the communication network."""

from gridfd.fusion.base import Concat, Evidence, Fusion, FusionState, NoFusion
from gridfd.fusion.completion import Interpolation
from gridfd.fusion.paper import PaperFusion
from gridfd.fusion.shared_cp import CpFusion, TensorFusion

__all__ = [
    "Concat",
    "CpFusion",
    "Evidence",
    "Fusion",
    "FusionState",
    "Interpolation",
    "NoFusion",
    "PaperFusion",
    "TensorFusion",
]
