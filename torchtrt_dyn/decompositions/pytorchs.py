"""Decompositions that PyTorch has and Torch-TensorRT does not use."""

import torch

from .._compat import pytorchs_decompositions
from ..conversion.registry import decomposition

aten = torch.ops.aten

_COVERED = {
    aten.dist.default: "dist",
    aten._euclidean_dist.default: "cdist of many points",
    aten.index_copy.default: "index_copy, index_fill",
}

for _operator, _function in pytorchs_decompositions(list(_COVERED)).items():
    decomposition(_operator, covers=_COVERED[_operator])(_function)
