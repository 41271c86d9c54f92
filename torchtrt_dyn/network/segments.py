"""Combining values that belong together: along an axis, or by the slot that each names."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add, mul

import torch

from ..shapes.dim import Size, bounds, less, maximum
from .builder import FILL, Builder, with_axis
from .natives import Native
from .ordering import search, sort
from .tensor import Number, Reduce, Tensor, Unary

Merge = Callable[[Tensor, Tensor], Tensor]

# Each step of a scan merges this many values, and so reaches this many times further.
_FAN_IN = 16

# Up to this many pairs of a slot and a value, every slot looks at every row.
_MOST_PAIRS = 2**24

_PLUGINS_WORDS = {Reduce.SUM: "add", Reduce.PROD: "mul", Reduce.MAX: "max", Reduce.MIN: "min"}


@dataclass(frozen=True)
class Reduction:
    """One that TensorRT lacks."""

    along: Callable[[Tensor, int], Tensor]
    neutral: Number


def merge_of(net: Builder, how: Reduce) -> Merge:
    merges: dict[Reduce, Merge] = {Reduce.MAX: net.maximum, Reduce.MIN: net.minimum}
    return merges.get(how) or (mul if how == Reduce.PROD else add)


def running(
    net: Builder, how: Reduce | Reduction, x: Tensor, axis: int, keys: Tensor | None = None
) -> Tensor:
    """Each element merged with all before it, or with those that have its key. Keys are sorted.

    Unlike a difference of running sums, this keeps one segment's rounding errors and NaNs out of
    the next. Each step ends in a reduction, because TensorRT would fuse steps of plain arithmetic
    into one kernel that computes the earlier ones again and again.
    """
    axis, n, reach = axis % x.rank, x.shape[axis], 1
    reduction = how if isinstance(how, Reduction) else _plain(net, how, x.dtype)
    longest = min(bounds(n).upper, 2**30)
    while reach < longest:
        fan_in = min(_FAN_IN, -(-longest // reach))
        earlier = net.unsqueeze(net.arange(n), 1) - net.arange(fan_in) * reach
        belongs, earlier = earlier > -1, net.maximum(earlier, 0)
        if keys is not None:
            belongs = belongs & net.equal(net.gather(keys, 0, earlier), net.unsqueeze(keys, 1))
        belongs = net.reshape(belongs, with_axis((1,) * x.rank, axis, n, fan_in))
        window = net.where(belongs, net.gather(x, axis, earlier), reduction.neutral)
        x, reach = reduction.along(window, axis + 1), reach * fan_in
    return x


def _plain(net: Builder, how: Reduce, dtype: torch.dtype) -> Reduction:
    return Reduction(partial(net.reduce, how), _neutral(how, dtype))


def merged_by_slot(
    net: Builder, how: Reduce, rows: Tensor, slots: Tensor, count: Size
) -> tuple[Tensor, Tensor]:
    """For each of `count` slots, the merge of the rows that name it, and whether any does.

    `rows` is a matrix of float32 or int64. A slot outside `range(count)` takes no row.
    """
    slots = net.cast(net.where((slots > -1) & (slots < count), slots, count), torch.int32)
    if net.layers.has(Native.SCATTER_REDUCE):
        return _by_plugin(net, how, rows, slots, count)
    if bounds(count * rows.shape[0] * rows.shape[1]).upper <= _MOST_PAIRS:
        return _by_comparing(net, how, rows, slots, count)
    return _by_sorting(net, how, rows, slots, count)


def _neutral(how: Reduce, dtype: torch.dtype) -> Number:
    if how in (Reduce.SUM, Reduce.PROD):
        return int(how == Reduce.PROD)
    if dtype.is_floating_point:
        return -torch.inf if how == Reduce.MAX else torch.inf
    return torch.iinfo(dtype).min if how == Reduce.MAX else torch.iinfo(dtype).max


def _by_plugin(
    net: Builder, how: Reduce, rows: Tensor, slots: Tensor, count: Size
) -> tuple[Tensor, Tensor]:
    """It checks no position, so out-of-bounds rows go to a spare slot."""
    n, width = rows.shape
    net.require(less(maximum(n, count + 1) * width, 2**31), "the plugin counts in 32 bits")
    column = net.unsqueeze(net.cast(slots, torch.int64), 1)

    def merged(how: Reduce, values: Tensor) -> Tensor:
        start = net.full((count + 1, values.shape[1]), _neutral(how, values.dtype), values.dtype)
        operands = [x.itensor for x in (start, net.broadcast(column, values.shape), values)]
        (result,) = net.layers.plugin(
            Native.SCATTER_REDUCE, operands, axis=0, reduction=_PLUGINS_WORDS[how]
        )
        return net.along(net.tensor(result, start.shape, start.dtype), 0, 0, count)

    result = merged(how, rows)
    if how in (Reduce.MAX, Reduce.MIN) and rows.dtype.is_floating_point:  # It would drop a NaN.
        nans = merged(Reduce.SUM, net.cast(net.unary(Unary.ISNAN, rows), torch.int32))
        result = net.where(nans > 0, torch.nan, result)
    return result, merged(Reduce.SUM, net.full((n, 1), 1, torch.int32)) > 0


def _by_comparing(
    net: Builder, how: Reduce, rows: Tensor, slots: Tensor, count: Size
) -> tuple[Tensor, Tensor]:
    is_named = net.equal(net.reshape(net.arange(count), (count, 1, 1)), net.unsqueeze(slots, 1))
    chosen = net.where(is_named, rows, _neutral(how, rows.dtype))
    return net.reduce(how, chosen, 1), net.reduce(Reduce.MAX, is_named, 1)


def _by_sorting(
    net: Builder, how: Reduce, rows: Tensor, slots: Tensor, count: Size
) -> tuple[Tensor, Tensor]:
    n, wanted = maximum(slots.shape[0], 1), net.arange(count)
    slots, order = sort(net, net.along(slots, 0, 0, n, outside=FILL, fill=-1), 0)
    rows = net.gather(net.along(rows, 0, 0, n, outside=FILL), 0, order)
    totals = running(net, how, rows, 0, slots)
    last = net.maximum(search(net, slots, wanted, right=True) - 1, 0)
    is_hit = net.equal(net.gather(slots, 0, last), wanted)
    return net.gather(totals, 0, last), net.unsqueeze(is_hit, 1)
