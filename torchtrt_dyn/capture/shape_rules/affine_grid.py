"""Shape inference for `affine_grid`. PyTorch's own goes through `linspace`, which fixes a size."""

from collections.abc import Sequence
from typing import Any

import torch


def affine_grid(mode: Any, op: Any, theta: torch.Tensor, size: Sequence[int], *_: Any) -> Any:
    with mode:
        return theta.new_empty((size[0], *size[2:], len(size) - 2))
