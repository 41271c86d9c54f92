"""Positions outside their axis. Eager raises there, which an engine cannot do for a value.

So such an index reads NaN, and a write to it makes all of the result NaN. Where the dtype has no
NaN, it reads 0 and the write is dropped, and `compiler/checks.py` has the call raise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import torch

from ..graph.nodes import traced
from ..graph.signs import is_always_within, is_never_negative, start_of_count
from ..network.builder import FILL, Builder
from ..network.tensor import Reduce, Tensor
from ..shapes.dim import Size, at_most, equal, maximum


@dataclass(frozen=True)
class Positions:
    at: Tensor
    is_inside: Tensor | None = None  # None where that is certain.

    def or_else(self, net: Builder, spare: Size) -> Tensor:
        return self.at if self.is_inside is None else net.where(self.is_inside, self.at, spare)


def checked(
    net: Builder, index: Tensor, source: Any, x: Tensor, axis: int, from_end: bool = False
) -> Positions:
    """`index`, which the node `source` gives, as positions in `x`, the operator's first operand."""
    n, example = x.shape[axis], traced(net.node.args[0])
    if (start := start_of_count(source)) is not None and start >= 0:  # The sizes alone decide.
        count = prod(index.shape)
        net.require(maximum(at_most(start + count, n), equal(count, 0)), "an index is too large")
        return Positions(index)
    if is_never_negative(source):
        is_certain = is_always_within(source, example.shape[axis] if example.ndim else 1)
        return Positions(index, None if is_certain else _is_below(net, index, n))
    if from_end:
        index = net.where(index < 0, index + n, index)
        return Positions(index, (index > -1) & (index < n))
    return Positions(index, (index > -1) & _is_below(net, net.maximum(index, 0), n))


def _is_below(net: Builder, index: Tensor, n: Size) -> Tensor:
    """A gather reads 0 outside its axis. To compare with a dynamic `n` would cost a kernel."""
    return (
        index < n if isinstance(n, int) else net.gather(net.full([n], 1, torch.int32), 0, index) > 0
    )


def read(net: Builder, x: Tensor, axis: int, positions: Positions) -> Tensor:
    found = net.gather(x, axis, positions.or_else(net, 0))
    if (is_inside := positions.is_inside) is None:
        return found
    after = x.rank - 1 - axis % x.rank
    return _marked(net, found, net.reshape(is_inside, (*is_inside.shape, *[1] * after)))


def read_elements(net: Builder, x: Tensor, axis: int, positions: Positions) -> Tensor:
    found = net.gather_elements(x, axis, positions.or_else(net, 0))
    return found if positions.is_inside is None else _marked(net, found, positions.is_inside)


def _marked(net: Builder, found: Tensor, is_inside: Tensor) -> Tensor:
    return net.where(is_inside, found, torch.nan if found.dtype.is_floating_point else 0)


def written(
    net: Builder, x: Tensor, axis: int, positions: Positions, write: Callable[..., Tensor]
) -> Tensor:
    """`write(x, at)`. TensorRT would not check `at`, so those out of bounds get a spare place."""
    if positions.is_inside is None:
        return write(x, positions.at)
    n = x.shape[axis]
    longer = net.along(x, axis, -1, n + 1, outside=FILL)
    return spoiled(
        net, net.along(write(longer, positions.or_else(net, -1) + 1), axis, 1, n), positions
    )


def spoiled(net: Builder, result: Tensor, positions: Positions) -> Tensor:
    """That of a write."""
    if positions.is_inside is None or not result.dtype.is_floating_point:
        return result
    misses = net.reduce(Reduce.SUM, net.flatten(net.cast(~positions.is_inside, torch.int32)), 0)
    return net.where(misses < 1, result, torch.nan)
