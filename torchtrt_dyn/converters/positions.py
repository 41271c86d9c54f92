"""Running sums, with which models count positions along an axis."""

import torch
from torch.fx import Node

from ..builder import Builder
from ..nodes import arguments, is_dynamic, result_dtype, tensors_of
from ..registry import converter
from ..tensor import Tensor

aten = torch.ops.aten


def _has_dynamic_length(node: Node) -> bool:
    """Stock loops over the axis, and such a loop before an attention layer crashes the builder."""
    return any(x.ndim and is_dynamic(x.shape[arguments(node)["dim"]]) for x in tensors_of(node))


@converter(aten.cumsum.default, when=_has_dynamic_length)
def cumsum(net: Builder, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """cumsum along a dynamic axis"""
    dtype = result_dtype(net.node)
    wide = net.cast(net.cast(x, dtype), torch.float32 if dtype.is_floating_point else torch.int64)
    return net.cast(net.cumsum(wide, dim), dtype)
