"""Running sums, with which models count positions along an axis."""

import torch
from torch.fx import Node

from ..conversion.registry import converter
from ..graph.nodes import arguments, is_dynamic, result_dtype, tensors_of
from ..network.builder import Builder
from ..network.tensor import Tensor

aten = torch.ops.aten


def _is_beyond_stock(node: Node) -> bool:
    """Stock loops over the axis, and such a loop before an attention layer crashes the builder.

    It crashes on a scalar too.
    """
    dim = arguments(node)["dim"]
    return any(not x.ndim or is_dynamic(x.shape[dim]) for x in tensors_of(node))


@converter(aten.cumsum.default, when=_is_beyond_stock, covers="cumsum along a dynamic axis")
def cumsum(net: Builder, x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    dtype = result_dtype(net.node)
    wide = net.cast(net.cast(x, dtype), torch.float32 if dtype.is_floating_point else torch.int64)
    return net.cast(net.cumsum(wide, dim) if x.rank else wide, dtype)
