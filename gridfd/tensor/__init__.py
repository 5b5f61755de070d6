"""Batched tensor completion and decomposition in torch, on any device. A missing value is NaN."""

from gridfd.tensor.completion import halrtc
from gridfd.tensor.cp import cp_als, cp_to_tensor, joint_cp_als, joint_cp_code
from gridfd.tensor.hankel import hankel_average, hankel_embed
from gridfd.tensor.hosvd import tucker, tucker_to_tensor

__all__ = [
    "cp_als",
    "cp_to_tensor",
    "halrtc",
    "hankel_average",
    "hankel_embed",
    "joint_cp_als",
    "joint_cp_code",
    "tucker",
    "tucker_to_tensor",
]
