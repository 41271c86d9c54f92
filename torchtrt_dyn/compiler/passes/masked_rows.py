"""`x[mask] = f(x[mask])` and `x[mask].sum()` with no wait for the number of chosen rows.

Where `f` works row by row, it runs on all rows, and the mask chooses afterwards.
"""

import operator
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from ..._compat import fake_mode_of
from ...graph.editing import erase_unused
from ...graph.nodes import arguments, expression_of, is_pointwise, is_same, tensors_of, traced
from .inlining import inline

aten = torch.ops.aten

_ALONG_OTHER_AXES = {
    *(aten._softmax, aten._log_softmax, aten.sum, aten.mean, aten.amax, aten.amin, aten.cumsum),
    *(aten.slice, aten.select, aten.cat, aten.unsqueeze, aten.squeeze),
}
_OF_THE_FIRST_OPERAND = {aten.mm, aten.matmul, aten.linear, aten.native_layer_norm}
_KEEPING_ROWS = {aten._to_copy, aten.clone, aten.gelu, aten._reshape_copy, aten.view, aten.expand}


def compute_masked_rows_in_place(graph: Graph) -> None:
    reads = [n for n in graph.find_nodes(op="call_function", target=aten.index.Tensor) if _mask(n)]
    while reads:
        group = [read for read in reads if is_same(_mask(read), _mask(reads[0]))]
        reads = [read for read in reads if read not in group]
        if found := _rows_and_ends(graph, group):
            _rewrite(group, *found)


def _mask(node: Node) -> Any:
    """The index of `x[mask]`."""
    indices: Any = node.args[1]
    example: Any = traced(indices[0])
    is_mask = len(indices) == 1 and example.dtype == torch.bool and example.ndim
    return indices[0] if is_mask else None


def _rows_and_ends(graph: Graph, reads: list[Node]) -> tuple[list[Node], list[Node]] | None:
    """The nodes with an entry for each chosen row, and those that take the rows in."""
    rows, ends = list(reads), []
    counts = {expression_of(tensors_of(read)[0].shape[0]) for read in reads}
    for node in graph.nodes:
        if not any(source in rows for source in node.all_input_nodes):
            continue
        if node not in reads and _is_row_by_row(node, rows, counts):
            rows.append(node)
        elif _is_end(node, rows, _mask(reads[0])):
            ends.append(node)
        else:
            return None
    return rows, ends


def _is_row_by_row(node: Node, rows: list[Node], counts: set[Any]) -> bool:
    packet, first = getattr(node.target, "overloadpacket", None), node.all_input_nodes[0]
    if node.target is aten.sym_size.int:
        return True
    shapes = [list(map(expression_of, x.shape)) for x in tensors_of(node)]
    if not shapes or any(not s or s[0] not in counts or counts & {*s[1:]} for s in shapes):
        return False
    if packet in _KEEPING_ROWS or node.target is operator.getitem:
        return first in rows
    # The number of rows must not enter a value.
    if any(source in rows and not tensors_of(source) for source in node.all_input_nodes):
        return False
    if packet in _ALONG_OTHER_AXES:
        return 0 not in _axes(node) and all(
            n in rows for n in node.all_input_nodes if tensors_of(n)
        )
    if packet in _OF_THE_FIRST_OPERAND:
        others = [source for source in node.all_input_nodes[1:] if source in rows]
        return first in rows and not others and len(shapes[0]) > 1
    # A row that is not chosen may divide an integer by zero.
    divides = packet in (aten.div, aten.floor_divide, aten.remainder, aten.fmod)
    is_safe = tensors_of(node)[0].is_floating_point() or not divides
    is_aligned = all(
        x.ndim == len(shapes[0])
        if source in rows
        else x.ndim < len(shapes[0]) or _is_one(x.shape[0])
        for source in node.all_input_nodes
        for x in tensors_of(source)
    )
    return is_pointwise(node) and is_safe and is_aligned


def _is_one(n: object) -> bool:
    return isinstance(n, int) and n == 1


def _axes(node: Node) -> list[int]:
    rank = max(x.ndim for source in (node, *node.all_input_nodes) for x in tensors_of(source))
    dim = arguments(node).get("dim")
    return [axis % rank for axis in ([dim] if isinstance(dim, int) else dim or range(rank))]


def _is_end(node: Node, rows: list[Node], mask: Node) -> bool:
    if node.target is not aten.index_put.default:
        return getattr(node.target, "overloadpacket", None) in (aten.sum, aten.mean) and (
            0 in _axes(node) and node.all_input_nodes == [node.args[0]]
        )
    if node.args[0] in rows or not is_same(_mask(node), mask):
        return False
    x, values = traced(node.args[0]), traced(node.args[2])
    return bool(values.ndim == x.ndim - traced(mask).ndim + 1)


def _rewrite(reads: list[Node], rows: list[Node], ends: list[Node]) -> None:
    mask = _mask(reads[0])
    for node in rows:
        if node in reads:
            node.replace_all_uses_with(inline(node, _all_rows, node.args[0], mask))
        else:
            with fake_mode_of(node.graph.owning_module):
                args, kwargs = map_arg((node.args, node.kwargs), traced)
                node.meta["val"] = node.target(*args, **kwargs)  # type: ignore[operator]
    for end in ends:
        if end.target is aten.index_put.default:
            result = inline(end, _put, *end.args, **end.kwargs)
        else:
            given, is_mean = arguments(end), end.target in (aten.mean.default, aten.mean.dim)
            options = _axes(end), given.get("keepdim", False), tensors_of(end)[0].dtype, is_mean
            result = inline(end, _total, end.args[0], mask, *options)
        end.replace_all_uses_with(result)
    for node in [*ends, *reads]:
        erase_unused(node)


def _all_rows(x: Tensor, mask: Tensor) -> Tensor:
    return x.reshape(prod(mask.shape), *x.shape[mask.ndim :])


def _put(x: Tensor, indices: list[Tensor], rows: Tensor, accumulate: bool = False) -> Tensor:
    (mask,) = indices
    values = rows.reshape(*mask.shape, *rows.shape[1:]).to(x.dtype)
    is_chosen = mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim))
    return torch.where(is_chosen, x + values if accumulate else values, x)


def _total(
    rows: Tensor, mask: Tensor, axes: list[int], keepdim: bool, dtype: torch.dtype, is_mean: bool
) -> Tensor:
    chosen = torch.where(mask.reshape(mask.numel(), *[1] * (rows.ndim - 1)), rows.to(dtype), 0)
    if not is_mean:
        return chosen.sum(axes, keepdim, dtype=dtype)
    count = mask.sum() * prod(rows.shape[axis] for axis in axes if axis)
    return (chosen.sum(axes, keepdim, dtype=torch.float32) / count).to(dtype)
