"""Indexing by tensors. The indexed axes merge into one, which is read or written by position."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import and_
from typing import Any, cast

import torch
from torch.fx import Node

from ..dispatch.registry import converter
from ..graph.nodes import expression_of, is_same, tensors_of, traced
from ..graph.signs import start_of_count
from ..network.builder import FILL, Builder, with_axis
from ..network.ordering import count_true, where_true
from ..network.segments import merged_by_slot
from ..network.tensor import Reduce, Tensor
from ..shapes.dim import Size, always_equal, at_most, equal, maximum
from ..shapes.judge import always_holds
from .out_of_bounds import Positions, checked, read, read_elements, spoiled, written
from .promotion import computes_plainly, widened

aten = torch.ops.aten
Indices = Sequence[Tensor | None]


@dataclass
class _Table:
    """A tensor whose indexed axes are merged into `axis`."""

    values: Tensor
    axis: int
    order: list[int]  # Of the original axes, before they were merged.

    def restored(self, net: Builder, values: Tensor, x: Tensor) -> Tensor:
        back = [self.order.index(axis) for axis in range(x.rank)]
        return net.reshape(values, [x.shape[axis] for axis in self.order], then_permute=back)


def _is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _with_axes(indices: Indices) -> list[tuple[int, Tensor, range]]:
    """Each index with its number, and the axes that it takes."""
    found, axis = [], 0
    for number, index in enumerate(indices):
        taken = range(
            axis, axis := axis + (index.rank if index is not None and _is_mask(index) else 1)
        )
        found += [] if index is None else [(number, index, taken)]
    return found


def _table(net: Builder, x: Tensor, indices: Indices) -> _Table:
    indexed = [axis for _, _, axes in _with_axes(indices) for axis in axes]
    others = [axis for axis in range(x.rank) if axis not in indexed]
    # Axes that are not neighbours go to the front, as in NumPy.
    first = indexed[0] if indexed[-1] - indexed[0] < len(indexed) else 0
    order = [*others[:first], *indexed, *others[first:]]
    shape = [x.shape[axis] for axis in others]
    shape.insert(first, prod(x.shape[axis] for axis in indexed))
    return _Table(net.reshape(net.permute(x, order), shape), first, order)


def _flat_mask(net: Builder, mask: Tensor, lengths: Sequence[Size]) -> Tensor:
    net.require(prod(map(equal, mask.shape, lengths)), "a mask must have the shape of its axes")
    return net.reshape(net.cast(mask, torch.bool), [prod(lengths)])


def _positions(net: Builder, x: Tensor, indices: Indices) -> Positions:
    sources: Any = net.node.args[1]
    total, checks = None, []
    for number, index, axes in _with_axes(indices):
        lengths = [x.shape[axis] for axis in axes]
        if _is_mask(index):
            own = Positions(where_true(net, _flat_mask(net, index, lengths)))
        else:
            own = checked(net, index, sources[number], x, axes[0], from_end=True)
        checks += [] if own.is_inside is None else [own.is_inside]
        if total is None:
            total = own.at
        else:
            total = net.cast(total, torch.int64) * prod(lengths) + net.cast(own.at, torch.int64)
    assert total is not None
    return Positions(total, net.broadcast(reduce(and_, checks), total.shape) if checks else None)


def _indexes_some_axis(node: Node) -> bool:
    sources: Any = node.args[1]
    examples: list[Any] = [traced(source) for source in sources if source is not None]
    return bool(examples) and all(
        x.ndim or x.dtype not in (torch.bool, torch.uint8) for x in examples
    )


@converter(
    aten.index.Tensor,
    aten._unsafe_index.Tensor,
    when=_indexes_some_axis,
    covers="x[positions], x[mask]",
)
def index(net: Builder, x: Tensor, indices: Indices) -> Tensor:
    if (corner := _corner(net, x, indices)) is not None:
        return corner
    table = _table(net, x, indices)
    return read(net, table.values, table.axis, _positions(net, x, indices))


def _corner(net: Builder, x: Tensor, indices: Any) -> Tensor | None:
    """`x[arange(b)[:, None], arange(n)]` is `x[:b, :n]`. transformers reads each padding mask so.

    A gather would need `n` as a value, and so a kernel that copies it to the GPU.
    """
    sources: Any = net.node.args[1]
    if len(sources) < 2 or any(start_of_count(source) != 0 for source in sources):
        return None
    runs = [
        (axis - index.rank, n)
        for index in indices
        for axis, n in enumerate(index.shape)
        if not always_equal(n, 1)
    ]
    counts, places = [prod(index.shape) for index in indices], [place for place, _ in runs]
    if places != sorted(set(places)):
        return None
    fits = prod(map(at_most, counts, x.shape))
    net.require(maximum(fits, equal(prod(counts), 0)), "an index is too large")
    shape = [dict(runs).get(place, 1) for place in range(-max(i.rank for i in indices), 0)]
    rest = x.shape[len(indices) :]
    return net.reshape(net.window(x, size=(*counts, *rest)), (*shape, *rest))


@converter(
    aten.index_put.default,
    aten._unsafe_index_put.default,
    when=_indexes_some_axis,
    covers="x[positions] = y, x[mask] = y, index_put, index_add",
)
def index_put(
    net: Builder, x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False
) -> Tensor:
    table, values = _table(net, x, indices), net.cast(values, x.dtype)
    (_, only, axes), *others = _with_axes(indices)
    if _is_mask(only) and not others:
        mask = _flat_mask(net, only, [x.shape[axis] for axis in axes])
        return table.restored(net, _put_by_mask(net, table, mask, values, accumulate), x)

    positions, axis = _positions(net, x, indices), table.axis
    shape, count = table.values.shape, prod(positions.at.shape)
    values = _stretched(net, values, with_axis(shape, axis, *positions.at.shape))
    rows = net.move_axis(net.reshape(values, with_axis(shape, axis, count)), axis, 0)
    old = net.move_axis(table.values, axis, 0)
    if accumulate:
        matrix = net.reshape(widened(net, rows), (count, prod(rows.shape[1:])))
        slots = net.flatten(positions.or_else(net, -1))
        sums, is_hit = merged_by_slot(net, Reduce.SUM, matrix, slots, shape[axis])
        new = net.cast(
            widened(net, old) + net.reshape(net.where(is_hit, sums, 0), old.shape), x.dtype
        )
        new = spoiled(net, new, positions)
    else:

        def write(old: Tensor, at: Tensor) -> Tensor:
            return net.scatter_rows(old, net.flatten(at), rows, may_meet=True)

        new = written(net, old, 0, positions, write)
    return table.restored(net, net.move_axis(new, 0, axis), x)


def _stretched(net: Builder, values: Tensor, shape: Sequence[Size]) -> Tensor:
    values = _with_rank(net, values, len(shape))
    _require_fit(net, values.shape, shape)
    return net.broadcast(values, shape)


def _with_rank(net: Builder, values: Tensor, rank: int) -> Tensor:
    """Eager drops leading axes of length 1."""
    return net.with_rank(net.reshape(values, values.shape[max(values.rank - rank, 0) :]), rank)


def _require_fit(net: Builder, given: Sequence[Size], needed: Sequence[Size]) -> None:
    """Tracing does not compare these."""
    for n, m in zip(given, needed, strict=True):
        net.require(maximum(equal(n, m), equal(n, 1)), "the values must fit the chosen places")


def _put_by_mask(
    net: Builder, table: _Table, mask: Tensor, values: Tensor, accumulate: bool
) -> Tensor:
    """Every row looks up its new value. Their number is needed only to check that of the values."""
    old, axis = table.values, table.axis
    values = _with_rank(net, values, old.rank)
    _require_fit(net, with_axis(values.shape, axis), with_axis(old.shape, axis))
    if not always_equal(values.shape[axis], 1):
        if not _has_a_value_for_each(net.node, axis - old.rank):
            _require_fit(net, [values.shape[axis]], [count_true(net, mask)])
        values = _in_turn(net, values, axis, mask)
    if accumulate:
        values = net.cast(widened(net, old) + widened(net, values), old.dtype)
    return net.where(net.reshape(mask, with_axis((1,) * old.rank, axis, *mask.shape)), values, old)


def _has_a_value_for_each(node: Node, axis: int) -> bool:
    """Whether the values were counted by the same mask, as in `x[mask] = y[mask]`."""

    def masks(node: Node) -> list[Node]:
        return [index for index in cast(Any, node.args[1]) if index is not None]

    count = expression_of(traced(node.args[2]).shape[axis])
    return any(
        count in map(expression_of, set_apart.shape)
        and count not in map(expression_of, traced(other.args[0]).shape)
        and is_same(masks(other), masks(node))
        for other in node.graph.find_nodes(op="call_function", target=aten.index.Tensor)
        for set_apart in tensors_of(other)
    )


def _in_turn(net: Builder, values: Tensor, axis: int, mask: Tensor) -> Tensor:
    """At each true place of `mask`, the next of `values`."""
    count = maximum(values.shape[axis], 1)
    earlier = net.clamp(net.cumsum(net.cast(mask, torch.int32), 0) - 1, 0, count - 1)
    return net.gather(net.along(values, axis, 0, count, outside=FILL), axis, earlier)


@converter(aten.masked_scatter.default, covers="masked_scatter")
def masked_scatter(net: Builder, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x = net.where(mask, x, x)  # It broadcasts.
    mask, source = net.flatten(net.broadcast(mask, x.shape)), net.flatten(source)
    if not always_holds(at_most(*mask.shape, *source.shape)):
        net.require(at_most(count_true(net, mask), *source.shape), "the source has too few values")
    return net.reshape(net.where(mask, _in_turn(net, source, 0, mask), net.flatten(x)), x.shape)


@converter(aten.gather.default, covers="gather, take_along_dim")
def gather(net: Builder, x: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    if always_equal(prod(index.shape), 0):  # Eager then takes any rank, and any dtype.
        return net.full(index.shape, 0, x.dtype)
    source, at = net.with_rank(x, 1), net.with_rank(index, 1)
    source = net.window(source, size=with_axis(at.shape, dim, source.shape[dim]))
    positions = checked(net, at, net.node.args[2], source, dim)
    return net.reshape(read_elements(net, source, dim, positions), index.shape)


@converter(aten.embedding.default, when=computes_plainly, covers="embedding")
def embedding(net: Builder, weight: Tensor, indices: Tensor, *_: object, **__: object) -> Tensor:
    return read(net, weight, 0, checked(net, indices, net.node.args[1], weight, 0))
