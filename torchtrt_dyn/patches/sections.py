"""Tracing `tensor_split` with no guard on the remainder."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from .._compat import overriding_composite


def splitting_into_sections_for_any_length() -> AbstractContextManager[None]:
    """PyTorch asks of each section whether it is one of the longer ones."""
    return overriding_composite(torch.ops.aten.tensor_split.sections, _tensor_split)


def _tensor_split(x: torch.Tensor, sections: int, dim: int = 0) -> Any:
    if not (x.ndim and sections > 0 and isinstance(n := x.shape[dim], torch.SymInt)):
        return NotImplemented
    return x.split_with_sizes([(n + extra) // sections for extra in reversed(range(sections))], dim)
