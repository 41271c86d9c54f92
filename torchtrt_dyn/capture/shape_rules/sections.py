"""Tracing `tensor_split` with no guard on the remainder."""

from typing import Any

import torch


def tensor_split(x: torch.Tensor, sections: int, dim: int = 0) -> Any:
    """PyTorch asks of each section whether it is one of the longer ones."""
    if not (x.ndim and sections > 0 and isinstance(n := x.shape[dim], torch.SymInt)):
        return NotImplemented
    return x.split_with_sizes([(n + extra) // sections for extra in reversed(range(sections))], dim)
