"""Sorting and searching along one axis. Positions are int32, and equal values keep their order."""

import torch

from .._compat import trt
from ..sizes.dim import Dim, Size, bit_length, bounds, maximum
from .builder import FILL, Builder, with_axis
from .loops import repeat
from .tensor import Tensor, Unary

MAX_TOP_K = 3840  # TensorRT's limit.


def top_k(net: Builder, x: Tensor, axis: int, k: Size, largest: bool) -> tuple[Tensor, Tensor]:
    """The first `k` values in sorted order, and their positions."""
    axis, dtype = axis % x.rank, x.dtype
    if x.rank == 1:  # The layer takes no vector.
        values, positions = top_k(net, net.unsqueeze(x, 0), 1, k, largest)
        return net.flatten(values), net.flatten(positions)
    x = net.cast(x, torch.int32) if dtype in (torch.bool, torch.int8) else x
    # Neither the layer nor a loop takes an empty axis.
    x = net.along(x, axis, 0, maximum(x.shape[axis], 1), outside=FILL)
    if min(bounds(k).upper, bounds(x.shape[axis]).upper) <= MAX_TOP_K:
        found = _by_layer(net, x, axis, maximum(k, 1), largest)
    else:
        found = _by_bitonic_network(net, x, axis, largest)
    values, positions = (net.along(part, axis, 0, k) for part in found)
    return net.cast(values, dtype), positions


def sort(net: Builder, x: Tensor, axis: int, descending: bool = False) -> tuple[Tensor, Tensor]:
    return top_k(net, x, axis, x.shape[axis], descending)


def _by_layer(net: Builder, x: Tensor, axis: int, k: Size, largest: bool) -> tuple[Tensor, Tensor]:
    op = trt.TopKOperation.MAX if largest else trt.TopKOperation.MIN
    layer = net.layers.new("topk", x.itensor, op, 1 if isinstance(k, Dim) else k, 1 << axis)
    if isinstance(k, Dim):
        layer.set_input(1, net.scalar(k, torch.int32).itensor)
    shape = with_axis(x.shape, axis, k)
    values, positions = map(layer.get_output, (0, 1))
    return net.tensor(values, shape, x.dtype), net.tensor(positions, shape, torch.int32)


def _by_bitonic_network(
    net: Builder, x: Tensor, axis: int, descending: bool
) -> tuple[Tensor, Tensor]:
    """Batcher's network in the form whose comparators all point one way, so any length will do.

    Round `r` merges blocks of `2**r`: it first pairs mirror images, and then ever nearer elements.
    """
    n, here = x.shape[axis], net.positions(x, axis)
    rounds = bit_length(n - 1)
    stages = [(r, s) for r in range(1, bounds(rounds).upper + 1) for s in range(r, 0, -1)]
    blocks = net.constant([2**s for _, s in stages], torch.int32)
    mirrors = net.constant([int(r == s) for r, s in stages], torch.int32)

    def exchange(stage: Tensor, values: Tensor, order: Tensor) -> list[Tensor]:
        block = net.gather(blocks, 0, stage)
        inner = here % block
        is_mirrored = net.gather(mirrors, 0, stage) > 0
        there = (
            here - inner + net.where(is_mirrored, block - 1 - inner, (inner + block // 2) % block)
        )
        there = net.where(there < n, there, here)
        others, theirs = (net.gather(t, axis, net.flatten(there)) for t in (values, order))
        a, b = (others, values) if descending else (values, others)
        is_first = precedes(net, a, b) | (~precedes(net, b, a) & (order < theirs))
        stays = net.equal(is_first, here < there)
        return [net.where(stays, values, others), net.where(stays, order, theirs)]

    count = rounds * (rounds + 1) // 2
    values, order = repeat(net, count, exchange, x, net.broadcast(here, x.shape))
    return values, order


def precedes(net: Builder, a: Tensor, b: Tensor) -> Tensor:
    """`a < b`, with NaN above every number."""
    if not a.dtype.is_floating_point:
        return a < b
    return (a < b) | (net.unary(Unary.ISNAN, b) & ~net.unary(Unary.ISNAN, a))


def search(net: Builder, table: Tensor, x: Tensor, right: bool) -> Tensor:
    """How many entries of a sorted last axis lie below each of `x`, or with `right` not above it.

    `table` is a vector, or has the leading axes of `x`.
    """
    n = table.shape[-1]
    table = net.along(table, -1, 0, maximum(n, 1), outside=FILL)
    found = net.full(x.shape, 0, torch.int32)
    for bit in reversed(range(min(bounds(n).upper.bit_length(), 31))):
        last = net.minimum(found + (2**bit - 1), maximum(n - 1, 0))
        read = net.gather if table.rank == 1 else net.gather_elements
        entry = read(table, -1, last)
        is_passed = ~precedes(net, x, entry) if right else precedes(net, entry, x)
        found = net.where(is_passed, net.minimum(last + 1, n), found)
    return found


def true_first(net: Builder, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The positions of a vector, with those where it is true in front, and how many those are."""
    ones, here = net.cast(mask, torch.int32), net.arange(mask.shape[0])
    so_far, count = net.cumsum(ones, 0), net.reduce(trt.ReduceOperation.SUM, ones, 0)
    return net.scatter_rows(here, net.where(mask, so_far - 1, count + here - so_far), here), count


def where_true(net: Builder, mask: Tensor) -> Tensor:
    """The positions at which a vector is true. Their number is a size that is read from a value."""
    positions, count = true_first(net, mask)
    return first_few(net, positions, count)


def first_few(net: Builder, x: Tensor, count: Tensor) -> Tensor:
    return net.along(x, 0, 0, net.read_size(count, at_most=x.shape[0]))
