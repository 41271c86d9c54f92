"""Sorting and searching along one axis. Positions are int32, and equal values keep their order."""

from math import prod

import torch

from .._compat import trt
from ..shapes.dim import Dim, Size, bit_length, bounds, ceil_divide, maximum
from .builder import FILL, Builder, with_axis
from .loops import repeat
from .natives import Native
from .tensor import Reduce, Tensor, Unary

# TensorRT's limits: on k, and on how far from the last axis the sorted one may be.
MAX_TOP_K, TOP_K_AXES = 3840, 4

# A longer axis is sorted in runs, which a binary search covers exactly. Each value searches every
# run, so past this length a loop does less work.
_RUN, _MOST_MERGED = 2**11 - 1, 2**18


def top_k(net: Builder, x: Tensor, axis: int, k: Size, largest: bool) -> tuple[Tensor, Tensor]:
    """The first `k` values in sorted order, and their positions."""
    axis, dtype = axis % x.rank, x.dtype
    fits = min(bounds(k).upper, bounds(x.shape[axis]).upper) <= MAX_TOP_K
    if x.rank == 1 or axis < x.rank - TOP_K_AXES or not (fits or (x.rank, axis) == (2, 1)):
        return _as_rows(net, x, axis, k, largest)
    x = net.cast(x, torch.int32) if dtype in (torch.bool, torch.int8) else x
    # No layer takes an empty axis.
    x = net.along(x, axis, 0, maximum(x.shape[axis], 1), outside=FILL)
    if fits:
        found = _by_layer(net, x, axis, maximum(k, 1), largest)
    elif isinstance(k, int) and x.dtype != torch.int64 and net.layers.has(Native.TOP_K):
        found = _by_plugin(net, x, k, largest)
    elif bounds(x.shape[1]).upper > _MOST_MERGED:
        found = _by_bitonic_network(net, x, axis, largest)
    elif largest:
        found = _by_merging(net, x)
    else:
        found = _ascending(net, x)
    values, positions = (net.along(part, axis, 0, k) for part in found)
    return net.cast(values, dtype), positions


def _as_rows(net: Builder, x: Tensor, axis: int, k: Size, largest: bool) -> tuple[Tensor, Tensor]:
    *others, n = (x := net.move_axis(x, axis, -1)).shape
    found = top_k(net, net.reshape(x, (prod(others), n)), 1, k, largest)
    values, positions = (net.move_axis(net.reshape(t, (*others, k)), -1, axis) for t in found)
    return values, positions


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


def _by_plugin(net: Builder, x: Tensor, k: int, largest: bool) -> tuple[Tensor, Tensor]:
    """It compares bits, so it must see one zero and one NaN."""
    keys = x
    if x.dtype.is_floating_point:
        keys = net.where(net.unary(Unary.ISNAN, x), torch.nan, net.where(net.equal(x, 0), 0, x))
    settings = {"type_id": int(keys.itensor.dtype), "k": k, "is_largest": int(largest)}
    _, found = net.layers.plugin(Native.TOP_K, [keys.itensor], **settings)
    positions = net.tensor(found, (x.shape[0], k), torch.int32)
    return net.gather_elements(x, 1, positions), positions


def _ascending(net: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    """Flipped twice, so that equal values keep their order."""
    n = x.shape[1]
    found = _by_merging(net, net.along(x, 1, n - 1, n, -1))
    values, positions = (net.along(part, 1, n - 1, n, -1) for part in found)
    return values, (n - 1) - positions


def _by_merging(net: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row in descending order, with no loop. The layer sorts runs of it.

    A value's place is the number of those that come before it, which a search of each run tells.
    """
    rows, runs = x.shape[0], ceil_divide(x.shape[1], _RUN)
    least = -torch.inf if x.dtype.is_floating_point else torch.iinfo(x.dtype).min
    padded = net.along(x, 1, 0, runs * _RUN, outside=FILL, fill=least)
    table, order = _by_layer(net, net.reshape(padded, (rows, runs, _RUN)), 2, _RUN, largest=True)
    starts, shape = net.positions(table, 1) * _RUN, (rows, runs * _RUN)
    values, order = net.reshape(table, shape), net.reshape(order + starts, shape)
    own, here = net.unsqueeze(values, 1), net.arange(runs * _RUN) - starts
    found = net.full((rows, runs, runs * _RUN), 0, torch.int32)
    for bit in reversed(range(_RUN.bit_length())):
        there = found + (2**bit - 1)
        other = net.gather_elements(table, 2, there)
        is_before = net.where(there < here, ~precedes(net, other, own), precedes(net, own, other))
        found = found + net.cast(is_before, torch.int32) * 2**bit
    places = net.reduce(Reduce.SUM, found, 1)
    order = net.along(net.scatter_elements(order, 1, places, order), 1, 0, x.shape[1])
    return net.gather_elements(x, 1, order), order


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
    so_far, count = net.cumsum(ones, 0), net.reduce(Reduce.SUM, ones, 0)
    return net.scatter_rows(here, net.where(mask, so_far - 1, count + here - so_far), here), count


def where_true(net: Builder, mask: Tensor) -> Tensor:
    """The positions at which a vector is true. Their number is a size that is read from a value."""
    if net.layers.has(Native.NON_ZERO):
        found = net.layers.add("non_zero", mask.itensor)
        count = net.found_length(found, 1, at_most=mask.shape[0])
        return net.flatten(net.tensor(found, (1, count), torch.int32))
    return first_few(net, *true_first(net, mask))


def count_true(net: Builder, mask: Tensor) -> Size:
    if net.layers.has(Native.NON_ZERO):
        return where_true(net, mask).shape[0]
    return net.read_size(net.reduce(Reduce.SUM, net.cast(mask, torch.int32), 0), mask.shape[0])


def first_few(net: Builder, x: Tensor, count: Tensor) -> Tensor:
    if net.layers.has(Native.NON_ZERO):
        return net.gather(x, 0, where_true(net, net.arange(x.shape[0]) < count))
    return net.along(x, 0, 0, net.read_size(count, at_most=x.shape[0]))
