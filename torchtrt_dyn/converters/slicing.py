"""Taking a part of a tensor, or its elements in another order."""

import operator
from collections.abc import Sequence
from itertools import accumulate
from math import prod

import torch
from torch.fx import Node

from ..dispatch.registry import converter, is_converted_by_pack
from ..graph.nodes import traced
from ..network.builder import WRAP, Builder, with_axis
from ..network.tensor import Tensor
from ..shapes.dim import Size, at_most, ceil_divide, choose, clamp, equal, less, maximum, minimum
from .out_of_bounds import checked, read

aten = torch.ops.aten


def span(n: Size, start: Size | None, end: Size | None, step: Size) -> tuple[Size, Size]:
    """The first position and the length of `range(n)[start:end:step]`, for a positive step."""
    first, stop = (
        default if index is None else clamp(_from_start(index, n), 0, n)
        for index, default in ((start, 0), (end, n))
    )
    return first, ceil_divide(maximum(stop - first, 0), step)


def position(net: Builder, index: Size, n: Size) -> Size:
    net.require(at_most(-n, index) * less(index, n), "the index is outside its axis")
    return _from_start(index, n)


def _from_start(index: Size, n: Size) -> Size:
    return choose(less(index, 0), index + n, index)


@converter(aten.slice.Tensor, covers="x[a:b:c], narrow")
def slice_(
    net: Builder,
    x: Tensor,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Tensor:
    net.require(less(0, step), "the step must be positive")
    step = minimum(step, 2**31 - 1)  # No axis is longer, and TensorRT takes no larger stride.
    return net.along(x, dim, *span(x.shape[dim], start, end, step), step)


@converter(aten.narrow_copy.default, covers="narrow_copy")
def narrow_copy(net: Builder, x: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    first = _from_start(start, x.shape[dim])
    is_inside = at_most(0, first) * at_most(0, length) * at_most(first + length, x.shape[dim])
    net.require(is_inside, "the part must lie inside its axis")
    return net.along(x, dim, first, maximum(length, 0))


@converter(aten.select.int, covers="x[i]")
def select(net: Builder, x: Tensor, dim: int, index: Size) -> Tensor:
    row = net.along(x, dim, position(net, index, x.shape[dim]), 1)
    return net.reshape(row, with_axis(x.shape, dim))


@converter(aten.unbind.int, covers="unbind")
def unbind(net: Builder, x: Tensor, dim: int = 0) -> list[Tensor]:
    rows = split_with_sizes(net, x, [1] * _traced_count(net), dim)
    return [net.reshape(row, with_axis(x.shape, dim)) for row in rows]


@converter(
    aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default, covers="split by a list"
)
def split_with_sizes(
    net: Builder, x: Tensor, split_sizes: Sequence[Size], dim: int = 0
) -> list[Tensor]:
    net.require(equal(sum(split_sizes), x.shape[dim]), "the sizes must add up to the axis")
    net.require(prod(at_most(0, n) for n in split_sizes), "no size may be negative")
    starts = accumulate(split_sizes, initial=0)
    return [net.along(x, dim, start, n) for start, n in zip(starts, split_sizes, strict=False)]


@converter(aten.split.Tensor, aten.unsafe_split.Tensor, covers="split by a number, chunk")
def split(net: Builder, x: Tensor, split_size: Size, dim: int = 0) -> list[Tensor]:
    whole = _traced_count(net) - 1
    rest = x.shape[dim] - whole * split_size
    is_last = at_most(rest, split_size) * maximum(less(0, rest), equal(whole * split_size, 0))
    net.require(is_last, f"the engine was built for {whole + 1} pieces, and this size gives others")
    return split_with_sizes(net, x, [*[split_size] * whole, rest], dim)


def _traced_count(net: Builder) -> int:
    pieces = traced(net.node)
    assert isinstance(pieces, Sequence)
    return len(pieces)


def _reads_our_list(node: Node) -> bool:
    return is_converted_by_pack(node.all_input_nodes[0])


@converter(operator.getitem, when=_reads_our_list, covers="one of several results")
def getitem(net: Builder, pieces: Sequence[Tensor], index: int) -> Tensor:
    return pieces[index]


@converter(aten.flip.default, covers="flip, rot90")
def flip(net: Builder, x: Tensor, dims: Sequence[int]) -> Tensor:
    flipped = {dim % max(x.rank, 1) for dim in dims}
    start = [maximum(n - 1, 0) if axis in flipped else 0 for axis, n in enumerate(x.shape)]
    stride = [-1 if axis in flipped else 1 for axis in range(x.rank)]
    return net.window(x, start=start, size=x.shape, stride=stride)


@converter(aten.roll.default, covers="roll")
def roll(net: Builder, x: Tensor, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return net.reshape(roll(net, net.reshape(x, [prod(x.shape)]), shifts, [0]), x.shape)
    start: list[Size] = [0] * x.rank
    for shift, dim in zip(shifts, dims, strict=True):
        start[dim] -= shift
    start = [first % maximum(n, 1) for first, n in zip(start, x.shape, strict=True)]
    return net.window(x, start=start, size=x.shape, outside=WRAP)


@converter(aten.diagonal.default, covers="diagonal")
def diagonal(net: Builder, x: Tensor, offset: Size = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    x = net.permute(x, ending_in(x.rank, dim1, dim2))
    *lead, h, w = x.shape
    return net.along(net.reshape(x, (*lead, h * w)), -1, *diagonal_span(h, w, offset), w + 1)


def ending_in(rank: int, *axes: int) -> list[int]:
    """The order that moves `axes` to the end."""
    last = [axis % rank for axis in axes]
    return [axis for axis in range(rank) if axis not in last] + last


def diagonal_span(h: Size, w: Size, offset: Size) -> tuple[Size, Size]:
    """The first position and the length of a diagonal, in a flattened matrix."""
    row, column = maximum(-offset, 0), maximum(offset, 0)
    length = maximum(minimum(h - row, w - column), 0)
    return minimum(length, 1) * (row * w + column), length


@converter(aten.index_select.default, covers="index_select")
def index_select(net: Builder, x: Tensor, dim: int, index: Tensor) -> Tensor:
    source, at = net.with_rank(x, 1), net.with_rank(index, 1)
    result = read(net, source, dim, checked(net, at, net.node.args[2], source, dim))
    return result if x.rank else net.reshape(result, ())
