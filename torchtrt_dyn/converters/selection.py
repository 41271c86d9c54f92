"""Operators whose results have a size that depends on values. The engine waits for each one."""

from math import prod
from typing import cast

import torch
from torch.fx import Node

from ..dispatch.registry import converter
from ..graph.nodes import arguments, is_condition, is_size, traced
from ..network.builder import FILL, Builder, with_axis
from ..network.ordering import first_few, search, sort, true_first, where_true
from ..network.tensor import Reduce, Tensor
from ..shapes.dim import Size, maximum
from ..shapes.intervals import INT64, Interval
from .promotion import computes_plainly, computing, promoted

aten = torch.ops.aten

_LONGEST_ROW = 16  # Each column costs a sort.


@computing(aten.nonzero.default, covers="nonzero, argwhere, where(mask)")
def nonzero(net: Builder, x: Tensor) -> Tensor:
    found = net.unsqueeze(where_true(net, net.flatten(net.cast(x, torch.bool))), 1)
    if x.rank < 2:
        return net.along(found, 1, 0, x.rank)
    columns = []
    for n in reversed(x.shape[1:]):
        columns.append(found % maximum(n, 1))
        found = found // maximum(n, 1)
    return net.concat([found, *reversed(columns)], 1)


@converter(aten.masked_select.default, covers="masked_select")
def masked_select(net: Builder, x: Tensor, mask: Tensor) -> Tensor:
    x, mask = (net.with_rank(t, max(t.rank, 1)) for t in (x, mask))
    x = net.where(mask, x, x)  # It broadcasts.
    return net.gather(net.flatten(x), 0, where_true(net, net.flatten(net.broadcast(mask, x.shape))))


@computing(aten.repeat_interleave.Tensor, covers="repeat_interleave by a tensor")
def repeat_interleave(net: Builder, repeats: Tensor, output_size: Size | None = None) -> Tensor:
    """For each place of the result, the element that it repeats."""
    repeats = net.cast(repeats, torch.int32)
    if output_size is None:
        output_size = net.read_size(net.reduce(Reduce.SUM, repeats, 0))
    return search(net, net.cumsum(repeats, 0), net.arange(output_size), right=True)


def _reads_an_integer(node: Node) -> bool:
    return is_size(node) or is_condition(node)


@converter(aten._local_scalar_dense.default, when=_reads_an_integer, covers="x.item() as a size")
def item(net: Builder, x: Tensor) -> Size:
    limits = Interval(0, 1) if x.dtype == torch.bool else INT64
    return net.sizes.value(x.itensor, net.node.name, limits, is_on_gpu=True)


def _runs(net: Builder, x: Tensor) -> list[Tensor]:
    """Along the first axis: each run's value, each element's run, and each run's length."""
    n, (values,) = x.shape[0], promoted(net, x, to=x.dtype)
    here, differs = net.arange(n), ~net.equal(values, net.along(values, 0, -1, n, outside=FILL))
    is_new = net.equal(here, 0) | net.reduce(Reduce.MAX, differs, *range(1, x.rank))
    starts, count = true_first(net, is_new)
    ends = net.where(here + 1 < count, net.along(starts, 0, 1, n, outside=FILL), n)
    firsts = first_few(net, starts, count)
    numbers = net.cumsum(net.cast(is_new, torch.int64), 0) - 1
    lengths = net.cast(net.along(ends - starts, 0, 0, *firsts.shape), torch.int64)
    return [net.gather(x, 0, firsts), numbers, lengths]


def _as_asked(net: Builder, x: Tensor, runs: list[Tensor], *wanted: bool) -> list[Tensor]:
    values, inverse, counts = runs
    extras = zip((net.reshape(inverse, x.shape), counts), wanted, strict=True)
    return [values, *(t if is_wanted else net.full([0], 0, t.dtype) for t, is_wanted in extras)]


@converter(aten._unique2.default, when=computes_plainly, covers="unique")
def unique(
    net: Builder,
    x: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> list[Tensor]:
    ordered, order = sort(net, net.flatten(x), 0)
    values, numbers, counts = _runs(net, ordered)
    inverse = net.scatter_rows(numbers, order, numbers)
    return _as_asked(net, x, [values, inverse, counts], return_inverse, return_counts)


def _has_short_rows(node: Node) -> bool:
    x, dim = traced(node.args[0]), arguments(node)["dim"]
    width = prod(with_axis(x.shape, dim))
    return computes_plainly(node) and isinstance(width, int) and 0 < width <= _LONGEST_ROW


@converter(aten.unique_dim.default, when=_has_short_rows, covers="unique of short rows")
def unique_rows(
    net: Builder,
    x: Tensor,
    dim: int,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> list[Tensor]:
    """Each sort keeps the order of ties, so the first column comes last."""
    x = net.move_axis(x, dim, 0)
    rows, order = net.reshape(x, (x.shape[0], prod(x.shape[1:]))), net.arange(x.shape[0])
    for column in reversed(range(cast(int, rows.shape[1]))):
        keys = net.gather(net.flatten(net.along(rows, 1, column, 1)), 0, order)
        order = net.gather(order, 0, sort(net, keys, 0)[1])
    values, numbers, counts = _runs(net, net.gather(x, 0, order))
    return [net.move_axis(values, 0, dim), net.scatter_rows(numbers, order, numbers), counts]


@converter(aten.unique_consecutive.default, when=computes_plainly, covers="unique_consecutive")
def unique_consecutive(
    net: Builder,
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> list[Tensor]:
    if dim is None:
        return _as_asked(net, x, _runs(net, net.flatten(x)), return_inverse, return_counts)
    values, numbers, counts = _runs(net, net.move_axis(x, dim, 0))
    return [net.move_axis(values, 0, dim), numbers, counts]
