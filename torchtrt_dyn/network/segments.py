"""Combining values that belong together, for which TensorRT has no layer."""

from collections.abc import Callable

import torch

from ..sizes.dim import Size, bit_length, maximum
from .builder import FILL, Builder
from .loops import repeat
from .ordering import sort
from .tensor import Tensor

Merge = Callable[[Tensor, Tensor], Tensor]


def running(net: Builder, merge: Merge, x: Tensor, axis: int, keys: Tensor | None = None) -> Tensor:
    """Each element merged with all before it, or with those that have its key. Keys are sorted.

    The reach doubles with each trip. Unlike a difference of running sums, this keeps one
    segment's rounding errors and NaNs out of the next.
    """
    n, here = x.shape[axis], net.positions(x, axis)

    def double(_: Tensor, x: Tensor, reach: Tensor) -> list[Tensor]:
        earlier = net.flatten(net.maximum(here - reach, 0))
        belongs = here > reach - 1
        if keys is not None:
            is_same = net.equal(net.gather(keys, 0, earlier), keys)
            belongs = belongs & net.reshape(is_same, here.shape)
        return [net.where(belongs, merge(net.gather(x, axis, earlier), x), x), reach * 2]

    return repeat(net, bit_length(maximum(n - 1, 1)), double, x, net.scalar(1, torch.int32))[0]


def merged_by_slot(
    net: Builder, merge: Merge, rows: Tensor, slots: Tensor, count: Size
) -> tuple[Tensor, Tensor]:
    """For each of `count` slots, the merge of the rows that name it, and whether any does.

    `rows` is a matrix. A slot outside `range(count)` takes no row.
    """
    n = maximum(slots.shape[0], 1)
    slots = net.along(net.cast(slots, torch.int32), 0, 0, n, outside=FILL, fill=-1)
    slots, order = sort(net, slots, 0)
    rows = net.gather(net.along(rows, 0, 0, n, outside=FILL), 0, order)
    totals = running(net, merge, rows, 0, slots)

    is_last = ~net.equal(slots, net.along(slots, 0, 1, n, outside=FILL, fill=-1))
    is_total, here = is_last & (slots > -1) & (slots < count), net.arange(n)
    # Each row that is no total gets a spare place of its own, because writes must not collide.
    places = net.where(is_total, slots, here + count)
    ends = net.scatter_rows(net.full([count + n], -1, torch.int32), places, here)
    ends = net.along(ends, 0, 0, count)
    return net.gather(totals, 0, net.maximum(ends, 0)), net.unsqueeze(ends > -1, 1)
