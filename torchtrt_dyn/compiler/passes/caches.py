"""A write of consecutive rows into state becomes an update in place, so a step copies no cache."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from ..._compat import BINDS_EMPTY_OUTPUTS, UPDATES_CACHES_IN_PLACE
from ...graph.editing import erase_unused, insert_before
from ...graph.nodes import arguments, expression_of, is_size, tensors_of, traced
from ...operators.caches import update_cache
from ...shapes.data_dependent import data_dependent_sizes
from ...shapes.ranges import can_be_zero, largest_value
from .inlining import inline

aten = torch.ops.aten

_AXIS = 2
_FLOATS = torch.float32, torch.float16, torch.bfloat16
_RESHAPES = {aten.view, aten.reshape, aten._reshape_copy, aten.unsqueeze, aten.clone, aten.alias}


class _Write(NamedTuple):
    rows: Node
    start: list[Any]  # Terms to add up: sizes, and tensors of one element.


def update_caches_in_place(graph: Graph, pairs: Sequence[tuple[Node, Node]]) -> bool:
    """`pairs` has each input that is state, with its next value. Returns whether any is a cache."""
    for _, result in pairs:
        _skip_the_old_rows(_behind_copies(result))
    found = {
        value: (cache, write)
        for cache, result in pairs
        if _fits_the_layer(cache, value := _behind_copies(result))
        and (write := _consecutive_write(value))
        and _rows_fit(cache, write.rows)
    }
    starts = {term for _, write in found.values() for term in write.start}
    if not (UPDATES_CACHES_IN_PLACE and found) or _needs_an_allocator(graph, starts, found):
        return False
    for value, (cache, write) in found.items():
        start = inline(value, _total, cache, *map(_as_given, write.start))
        arguments = cache, write.rows, start
        value.replace_all_uses_with(
            update := insert_before(value, update_cache, *arguments, value=traced(value))
        )
        erase_unused(value)
        for copy in [user for user in update.users if user.target is aten.clone.default]:
            copy.replace_all_uses_with(update)
            graph.erase_node(copy)
        _return_a_copy(update, len(pairs))
    return True


def _skip_the_old_rows(write: Node) -> None:
    """`cache[a:b] = rows` is traced as a copy of `rows` over those that it replaces."""
    copy: Any = write.args[1] if write.target is aten.slice_scatter.default else None
    if getattr(copy, "target", None) is aten.copy.default:
        old, new = map(traced, copy.args[:2])
        shapes = (list(map(expression_of, getattr(x, "shape", ()))) for x in (old, new))
        if next(shapes) == next(shapes) and old.dtype == new.dtype:
            write.replace_input_with(copy, copy.args[1])
            erase_unused(copy)


def _return_a_copy(update: Node, count: int) -> None:
    """Where the model also returns the cache. The last `count` outputs are state."""
    output: Any = update.graph.output_node()
    own, state = output.args[0][:-count], output.args[0][-count:]
    if update in own:
        copy = insert_before(output, aten.mul.Tensor, update, 1, value=traced(update))
        output.args = ((*(copy if x is update else x for x in own), *state),)


def _behind_copies(node: Node) -> Node:
    return _behind_copies(node.all_input_nodes[0]) if node.target is aten.clone.default else node


def _fits_the_layer(cache: Node, value: Node) -> bool:
    """Nothing else may read the cache, because its old rows are gone."""
    x = traced(cache)
    readers = [user for user in cache.users if not is_size(user)]
    is_plain = x.ndim == 4 and x.dtype in _FLOATS and all(isinstance(n, int) for n in x.shape[1:])
    return is_plain and readers == [value] and value.args[0] is cache


def _rows_fit(cache: Node, rows: Node) -> bool:
    x, new = traced(cache), traced(rows)
    if not isinstance(new, torch.Tensor) or (new.ndim, new.dtype) != (4, x.dtype):
        return False
    is_whole = all(expression_of(new.shape[i]) == expression_of(x.shape[i]) for i in (0, 1, 3))
    most = largest_value(new.shape[_AXIS]) if is_whole else None
    most = new.shape[_AXIS] if is_whole and isinstance(new.shape[_AXIS], int) else most
    return most is not None and most <= x.shape[_AXIS] and not can_be_zero(new.shape[_AXIS])


def _consecutive_write(node: Node) -> _Write | None:
    if node.target is aten.slice_scatter.default:
        given = arguments(node)
        is_plain = given["dim"] % 4 == _AXIS and given["step"] == 1
        return _Write(given["src"], [given["start"] or 0]) if is_plain else None
    # `index_copy` has become this too.
    if node.target is not aten.index_put.default or arguments(node)["accumulate"]:
        return None
    indices, rows = arguments(node)["indices"], arguments(node)["values"]
    if [i for i, index in enumerate(indices) if index is not None] != [_AXIS]:
        return None
    positions = indices[_AXIS]
    x, counts = traced(positions), [n for y in tensors_of(rows) for n in y.shape[_AXIS:3]]
    is_one_each = x.ndim == 1 and list(map(expression_of, counts)) == [expression_of(x.shape[0])]
    is_integer = x.dtype in (torch.int32, torch.int64)
    start = _first_of_run(positions) if is_one_each and is_integer else None
    return None if start is None else _Write(rows, start)


def _first_of_run(positions: Node) -> list[Any] | None:
    """Terms that add up to the first of `positions`, if each is 1 more than the one before."""
    if _is_one_number(positions):
        return [positions]
    if positions.op == "get_attr":
        values = getattr(positions.graph.owning_module, str(positions.target))
        return [int(values[0])] if len(values) and bool((values.diff() == 1).all()) else None
    operator = getattr(positions.target, "overloadpacket", None)
    if operator is aten.arange:
        given = arguments(positions)
        return [given.get("start", 0)] if given.get("step", 1) == 1 else None
    if operator in _RESHAPES and traced(source := positions.all_input_nodes[0]).ndim == 1:
        return _first_of_run(source)
    if operator is aten.add and arguments(positions).get("alpha", 1) == 1:
        for run, offset in (positions.args[:2], positions.args[1::-1]):
            if _is_one_number(offset) and isinstance(run, Node) and (start := _first_of_run(run)):
                return [*start, offset]
    return None


def _is_one_number(value: Any) -> bool:
    x = traced(value)
    return is_size(value) or (
        isinstance(x, torch.Tensor) and all(expression_of(n) == 1 for n in x.shape)
    )


def _is_read(term: Any) -> bool:
    return getattr(term, "target", None) in (aten._local_scalar_dense.default, aten.item.default)


def _as_given(term: Any) -> Any:
    """A start from `.item()` stays on the GPU."""
    return term.args[0] if _is_read(term) else term


def _total(cache: torch.Tensor, *terms: Any) -> torch.Tensor:
    tensors = (
        term.reshape(1).long()
        if isinstance(term, torch.Tensor)
        else torch.full((1,), term, dtype=torch.int64, device=cache.device)
        for term in terms
    )
    return sum(tensors, next(tensors))


def _needs_an_allocator(graph: Graph, starts: set[Any], writes: Iterable[Node]) -> bool:
    """The runtime cannot both allocate outputs as the engine asks, and alias one."""
    stays = set(writes)

    def only_leads_to_writes(node: Node) -> bool:
        return node in stays or (is_size(node) and all(map(only_leads_to_writes, node.users)))

    for node in graph.nodes:
        is_data_dependent = bool(data_dependent_sizes(node))
        if is_data_dependent and not only_leads_to_writes(node):
            return True
        if is_data_dependent and node in starts and not _is_read(node):
            return True
    lengths = (
        n for node in graph.output_node().all_input_nodes for x in tensors_of(node) for n in x.shape
    )
    return not BINDS_EMPTY_OUTPUTS and any(map(can_be_zero, lengths))
