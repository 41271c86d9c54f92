"""Adaptive pooling: bin `i` of `m` covers `floor(i * n / m)` up to `ceil((i + 1) * n / m)`."""

import operator
from collections.abc import Sequence
from functools import reduce

import torch
from torch.fx import Node

from .._compat import trt
from ..dispatch.registry import converter
from ..graph.nodes import arguments, is_dynamic, tensors_of, uses_only_first_result
from ..network.builder import Builder, with_axis
from ..network.tensor import Tensor
from ..shapes.dim import Size, always_equal, ceil_divide, less, maximum, minimum
from .pooling import largest_in_windows

aten = torch.ops.aten
Reduce = trt.ReduceOperation


def _is_no_plain_pooling(node: Node) -> bool:
    """Stock has one pooling layer for static bins of one width."""
    (x,), sizes = tensors_of(node.all_input_nodes[0]), arguments(node)["output_size"]
    lengths = x.shape[-len(sizes) :]
    if is_dynamic([*lengths, *sizes]) or not x.is_floating_point():
        return True
    return any(not bins or n % bins for n, bins in zip(lengths, sizes, strict=True))


@converter(
    aten._adaptive_avg_pool2d.default,
    aten._adaptive_avg_pool3d.default,
    when=_is_no_plain_pooling,
    covers="adaptive_avg_pool",
)
def adaptive_avg_pool(net: Builder, x: Tensor, output_size: Sequence[Size]) -> Tensor:
    wide = net.cast(x, torch.float32)
    return net.cast(_pool(net, wide, output_size, Reduce.AVG), x.dtype)


@converter(
    aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default, covers="adaptive_max_pool"
)
def adaptive_max_pool(net: Builder, x: Tensor, output_size: Sequence[Size]) -> list[Tensor]:
    if x.rank == len(output_size) + 2:
        net.require(less(0, x.shape[1]), "there must be a channel")
    values = _pool(net, x, output_size, Reduce.MAX)
    if uses_only_first_result(net.node):
        return [values]
    lengths = x.shape[-len(output_size) :]
    bins = (_bins(net, n, count) for n, count in zip(lengths, output_size, strict=True))
    return largest_in_windows(net, x, [net.minimum(positions, last) for positions, last in bins])


def _pool(net: Builder, x: Tensor, sizes: Sequence[Size], op: trt.ReduceOperation) -> Tensor:
    uneven = {}
    for axis, bins in enumerate(sizes, start=x.rank - len(sizes)):
        n = x.shape[axis]
        net.require(less(0, n), "a pooled axis must not be empty")
        if always_equal(n, bins):
            continue
        if always_equal(bins, 0):
            x = net.along(x, axis, 0, 0)
        elif always_equal(n % (groups := maximum(bins, 1)), 0):
            even = net.reshape(x, with_axis(x.shape, axis, groups, n // groups))
            x = net.along(net.reduce(op, even, axis + 1), axis, 0, bins)
        else:
            uneven[axis] = bins
    return _pool_unevenly(net, x, uneven, op) if uneven else x


def _bins(net: Builder, n: Size, bins: Size) -> tuple[Tensor, Tensor]:
    """As many positions from each bin's first as the widest has, and each bin's last."""
    divisor = maximum(bins, 1)
    widest = minimum(ceil_divide(n, divisor) + 1, n)
    scaled = net.reshape(net.arange(bins, torch.int64) * n, (bins, 1))
    return scaled // divisor + net.arange(widest, torch.int64), (scaled + (n - 1)) // divisor


def _pool_unevenly(
    net: Builder, x: Tensor, bins: dict[int, Size], op: trt.ReduceOperation
) -> Tensor:
    """Each axis becomes its bins and their elements. One reduction for all takes fewest kernels."""
    inner, repeats, counts = [], [], []
    for axis in sorted(bins, reverse=True):
        (positions, last), trailing = (
            _bins(net, x.shape[axis], bins[axis]),
            [1] * (x.rank - axis - 1),
        )
        # A narrower bin repeats its last element, which changes no maximum.
        x = net.gather(x, axis, net.minimum(positions, last))
        inner.append(axis + 1 - x.rank)
        if op == Reduce.AVG:
            repeats.append(net.reshape(positions > last, (*positions.shape, *trailing)))
            count = net.cast(last - net.along(positions, 1, 0, 1) + 1, x.dtype)
            counts.append(net.reshape(count, (*count.shape, *trailing)))
    if op == Reduce.MAX:
        return net.reduce(op, x, *inner)
    shares = x / reduce(operator.mul, counts)
    return net.reduce(Reduce.SUM, net.where(reduce(operator.or_, repeats), 0, shares), *inner)
