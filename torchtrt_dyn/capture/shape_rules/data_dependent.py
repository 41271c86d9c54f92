"""Shape inference for a size that depends on values."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch

from ..._compat import FakeImplCtx
from ...decompositions.composites import is_data_dependent
from .overriding import is_shape_inference


def counting_from_zero() -> AbstractContextManager[object]:
    """torchvision declares that `nms` keeps at least 2 boxes, by a default that it does not set."""
    return patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size)


def masked_select(stock: Any, mode: Any, op: Any, x: torch.Tensor, mask: torch.Tensor) -> Any:
    """PyTorch bounds the count by the elements of `x`, though a mask may repeat them."""
    with mode:
        x = x.new_empty(torch.broadcast_shapes(x.shape, mask.shape))
    return stock(mode, op, x, mask)


def unique_consecutive(
    stock: Any,
    mode: Any,
    op: Any,
    x: torch.Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """With a `dim` of -1, PyTorch's own gives the result too many axes."""
    dim = dim if dim is None else dim % max(x.ndim, 1)
    return stock(mode, op, x, return_inverse, return_counts, dim)


def roll(mode: Any, op: Any, x: torch.Tensor, shifts: Any, dims: Any = ()) -> Any:
    """PyTorch's own branches on whether the tensor is empty. It must not be decomposed."""
    with mode:
        return x.new_empty(x.shape)


def logsumexp(mode: Any, op: Any, x: torch.Tensor, dim: Any, keepdim: bool = False) -> Any:
    """PyTorch's own branches on whether the tensor is empty."""
    with mode:
        return x.exp().sum(dim, keepdim)


def running_extreme(mode: Any, op: Any, x: torch.Tensor, dim: int) -> Any:
    """Likewise."""
    with mode:
        return x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.int64)


def attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Any:
    """Likewise."""
    if not (is_shape_inference(query) and is_data_dependent(query, key)):
        return NotImplemented
    return query.new_empty((*query.shape[:-1], value.shape[-1]))
