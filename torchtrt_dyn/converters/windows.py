"""Sliding windows, and adding them back up."""

from collections.abc import Sequence
from math import prod

import torch

from .._compat import trt
from ..dispatch.registry import converter
from ..graph.layouts import memory_order
from ..graph.nodes import tensors_of
from ..network.builder import FILL, Builder, with_axis
from ..network.tensor import Tensor
from ..shapes.dim import Size, always_equal, at_most, ceil_divide, equal, less, maximum
from .pad import constant_pad
from .scatter import spread

aten = torch.ops.aten


@converter(aten.unfold.default, covers="Tensor.unfold")
def unfold(net: Builder, x: Tensor, dimension: int, size: Size, step: Size) -> Tensor:
    if not x.rank:
        return net.along(net.with_rank(x, 1), 0, 0, size)
    axis = dimension % x.rank
    count = _window_count(net, x.shape[axis], size, step)
    if always_equal(size, step):
        x = net.reshape(net.along(x, axis, 0, count * size), with_axis(x.shape, axis, count, size))
    else:
        x = net.gather(x, axis, net.iota((count, size), (step, 1)))
    return net.permute(x, (*range(axis + 1), *range(axis + 2, x.rank), axis + 1))


@converter(aten.im2col.default, covers="F.unfold")
def im2col(
    net: Builder,
    x: Tensor,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Tensor:
    (kh, kw), (dh, dw), (ph, pw), (sh, sw) = map(_pair, (kernel_size, dilation, padding, stride))
    for n in x.shape[-3:]:
        net.require(less(0, n), "only the batch may be empty")
    x = constant_pad(net, x, (pw, pw, ph, ph))
    *lead, c, h, w = x.shape
    rows = _window_count(net, h, (kh - 1) * dh + 1, sh)
    columns = _window_count(net, w, (kw - 1) * dw + 1, sw)
    # One axis at a time: a step of `w` would cost a kernel that copies it to the GPU.
    x = _taps(net, x, -1, (kw, columns), (dw, sw))
    x = _taps(net, x, -3, (kh, rows), (dh, sh))
    x = net.permute(x, (*range(x.rank - 4), -4, -2, -3, -1))
    return net.reshape(x, (*lead, c * kh * kw, rows * columns))


def _taps(
    net: Builder, x: Tensor, axis: int, lengths: tuple[int, Size], steps: tuple[int, int]
) -> Tensor:
    """`axis` becomes two: the place in the kernel, and the window."""
    if always_equal(lengths[1], 1):  # The builder fails on this gather if a cast reads it too.
        only_window = net.along(x, axis, 0, lengths[0], steps[0])
        return net.reshape(only_window, with_axis(x.shape, axis, *lengths))
    return net.gather(x, axis, net.iota(lengths, steps))


@converter(aten.col2im.default, covers="F.fold")
def col2im(
    net: Builder,
    x: Tensor,
    output_size: Sequence[Size],
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Tensor:
    (kh, kw), (dh, dw), (ph, pw), (sh, sw) = map(_pair, (kernel_size, dilation, padding, stride))
    (h, w), (*lead, channels, blocks), dtype = output_size, x.shape, x.dtype
    rows = _window_count(net, h + 2 * ph, (kh - 1) * dh + 1, sh)
    columns = _window_count(net, w + 2 * pw, (kw - 1) * dw + 1, sw)
    net.require(equal(blocks, rows * columns), "the number of blocks must fit the output size")
    net.require(equal(channels % (kh * kw), 0), "the kernel's area must divide the channels")
    net.require(less(0, channels), "there must be a channel")
    images = prod(lead) * (channels // (kh * kw))

    x = net.cast(x, torch.int32) if dtype == torch.bool else x
    x = net.reshape(x, (images, kh, kw, rows, columns), then_permute=(0, 1, 3, 2, 4))
    x = _overlap_add(net, net.reshape(x, (images * kh * rows, kw, columns, 1)), dw, sw)
    x = _overlap_add(net, net.reshape(x, (images, kh, rows, x.shape[1])), dh, sh)
    x = net.window(x, start=(0, ph, pw), size=(images, h, w), outside=FILL)
    return net.cast(net.reshape(x, (*lead, channels // (kh * kw), h, w)), dtype)


def _overlap_add(net: Builder, x: Tensor, dilation: int, stride: int) -> Tensor:
    """Add each `x[:, k, i]` to `result[:, k * dilation + i * stride]`. Zeros may follow the end."""
    x = spread(net, x, 1, dilation)
    lead, kernel, count, trail = x.shape
    layers = ceil_divide(kernel, stride)
    length = count + layers - 1
    x = net.window(x, size=(lead, layers * stride, count, trail), outside=FILL)
    x = net.reshape(x, (lead, layers, stride, count, trail), then_permute=(0, 1, 3, 2, 4))
    if not always_equal(layers, 1):
        # Rows that are read back one shorter than they were written each start one later.
        x = net.along(x, 2, 0, length + 1, outside=FILL)
        x = net.reshape(x, (lead, layers * (length + 1), stride, trail))
        x = net.reshape(net.along(x, 1, 0, layers * length), (lead, layers, length, stride, trail))
        x = net.reduce(trt.ReduceOperation.SUM, x, 1)
    return net.reshape(x, (lead, length * stride, trail))


@converter(aten.as_strided.default, covers="as_strided")
def as_strided(
    net: Builder,
    x: Tensor,
    size: Sequence[Size],
    stride: Sequence[Size],
    storage_offset: Size | None = None,
) -> Tensor:
    (example,) = tensors_of(net.node.all_input_nodes[0])
    order = memory_order(example)
    assert order is not None  # `support` leaves other layouts to PyTorch.
    memory = net.reshape(net.permute(x, order), [prod(x.shape)])
    first = 0 if storage_offset is None else storage_offset
    # PyTorch ends a channels-last global pooling with such a view, which moves nothing.
    if always_equal(first, 0) and _is_in_order(size, stride, memory.shape[0]):
        return net.reshape(memory, size)
    last = first + sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    is_inside = maximum(less(last, memory.shape[0]), equal(prod(size), 0))
    net.require(is_inside, "the view must stay inside its tensor")
    positions = net.iota((1, *size)[-max(len(size), 1) :], stride or [0], first)
    return net.reshape(net.gather(memory, 0, positions), size)


def _is_in_order(size: Sequence[Size], stride: Sequence[Size], length: Size) -> bool:
    """Whether a view reads all of `length` elements, one after the other."""
    return always_equal(prod(size), length) and all(
        always_equal(n, 1) or always_equal(step, prod(size[axis + 1 :]))
        for axis, (n, step) in enumerate(zip(size, stride, strict=True))
    )


def _window_count(net: Builder, n: Size, size: Size, step: Size) -> Size:
    net.require(at_most(size, n), "the window must not be longer than its axis")
    return (n - size) // step + 1


def _pair(values: Sequence[int]) -> tuple[int, int]:
    return values[0], values[-1]
