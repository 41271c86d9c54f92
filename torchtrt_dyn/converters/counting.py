"""Counting how often each value occurs."""

import torch

from ..dispatch.registry import converter
from ..network.builder import FILL, Builder
from ..network.ordering import true_first
from ..network.segments import merged_by_slot
from ..network.tensor import Reduce, Tensor
from ..shapes.dim import Size, maximum
from .promotion import computing

aten = torch.ops.aten


@computing(aten.histc.default, covers="histc")
def histc(net: Builder, x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The builder fuses the comparison of each value with each bin into the sum."""
    x = net.cast(net.flatten(x), torch.float32)
    low, high = (net.scalar(end, x.dtype) for end in (min, max))
    if min == max:
        low, high = (net.reduce(op, x, 0) for op in (Reduce.MIN, Reduce.MAX))
        spare = net.cast(net.equal(low, high), x.dtype)
        low, high = low - spare, high + spare
    own = net.minimum(net.cast((x - low) * bins / (high - low), torch.int32), bins - 1)
    own = net.where(net.equal(net.clamp(x, low, high), x), own, -1)
    is_in = net.equal(net.unsqueeze(net.arange(bins), 1), own)
    return net.reduce(Reduce.SUM, net.cast(is_in, torch.int32), 1)


@computing(aten.bincount.default, covers="bincount")
def bincount(net: Builder, x: Tensor, weights: Tensor | None = None, minlength: Size = 0) -> Tensor:
    x = net.cast(x, torch.int32)
    largest = net.reduce(Reduce.MAX, net.along(x, 0, 0, x.shape[0] + 1, outside=FILL, fill=-1), 0)
    count = maximum(net.read_size(largest + 1), minlength)
    ones = net.full(x.shape, 1, torch.int64)
    rows = ones if weights is None else net.cast(weights, torch.float32)
    sums, is_hit = merged_by_slot(net, Reduce.SUM, net.unsqueeze(rows, 1), x, count)
    return net.flatten(net.where(is_hit, sums, 0))


@converter(aten.nonzero_static.default, covers="nonzero_static")
def nonzero_static(net: Builder, x: Tensor, size: Size, fill_value: int = -1) -> Tensor:
    if not x.rank:
        return net.full((size, 0), 0, torch.int64)
    positions, count = true_first(net, net.flatten(net.cast(x, torch.bool)))
    rest, columns = net.unsqueeze(net.along(positions, 0, 0, size, outside=FILL), 1), []
    for n in reversed(x.shape[1:]):
        columns.append(rest % maximum(n, 1))
        rest = rest // maximum(n, 1)
    found = net.cast(net.concat([rest, *reversed(columns)], 1), torch.int64)
    return net.where(net.positions(found, 0) < count, found, fill_value)
