"""Assigning to a part of a tensor: the source is moved into place, and chosen by a mask."""

from math import prod

import torch

from ..dispatch.registry import converter
from ..network.builder import FILL, Builder, with_axis
from ..network.tensor import Tensor
from ..shapes.dim import Size, always_equal, equal, less, minimum
from .slicing import diagonal_span, ending_in, position, span

aten = torch.ops.aten


@converter(aten.slice_scatter.default, covers="x[a:b:c] = y")
def slice_scatter(
    net: Builder,
    x: Tensor,
    src: Tensor,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Tensor:
    net.require(less(0, step), "the step must be positive")
    return _assign(net, x, src, dim, *span(x.shape[dim], start, end, step), step)


def _assign(
    net: Builder, x: Tensor, src: Tensor, dim: int, first: Size, count: Size, step: Size
) -> Tensor:
    net.require(equal(src.shape[dim], count), "the source must be as long as the slice")
    src = net.cast(src, x.dtype)
    if always_equal(count, x.shape[dim]):
        return src
    step = minimum(step, x.shape[dim] + 1)

    def placed(values: Tensor) -> Tensor:
        return net.along(spread(net, values, dim, step), dim, -first, x.shape[dim], outside=FILL)

    ones = net.along(net.scalar(True, torch.bool, x.rank), dim, 0, count, stride=0)
    return net.where(placed(ones), placed(src), x)


def spread(net: Builder, x: Tensor, axis: int, step: Size) -> Tensor:
    """Put `step - 1` zeros after each element along `axis`."""
    if always_equal(step, 1):
        return x
    axis %= x.rank
    rows = net.reshape(x, (prod(x.shape[: axis + 1]), 1, prod(x.shape[axis + 1 :])))
    rows = net.along(rows, 1, 0, step, outside=FILL)
    return net.reshape(rows, with_axis(x.shape, axis, x.shape[axis] * step))


@converter(aten.select_scatter.default, covers="x[i] = y")
def select_scatter(net: Builder, x: Tensor, src: Tensor, dim: int, index: Size) -> Tensor:
    first = position(net, index, x.shape[dim])
    row = net.reshape(net.cast(src, x.dtype), with_axis(x.shape, dim, 1))
    one = net.scalar(True, torch.bool, x.rank)
    return net.where(net.along(one, dim, -first, x.shape[dim], outside=FILL), row, x)


@converter(aten.diagonal_scatter.default, covers="x.diagonal().copy_(y)")
def diagonal_scatter(
    net: Builder, x: Tensor, src: Tensor, offset: Size = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    order = ending_in(x.rank, dim1, dim2)
    x = net.permute(x, order)
    *lead, h, w = x.shape
    flat = net.reshape(x, (*lead, h * w))
    flat = _assign(net, flat, src, -1, *diagonal_span(h, w, offset), w + 1)
    return net.reshape(flat, x.shape, then_permute=[order.index(axis) for axis in range(x.rank)])


@converter(aten.copy.default, covers="copy_, and the right side of an assignment")
def copy(net: Builder, x: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    src = net.reshape(src, src.shape[max(src.rank - x.rank, 0) :])
    return net.broadcast(net.cast(src, x.dtype), x.shape)
