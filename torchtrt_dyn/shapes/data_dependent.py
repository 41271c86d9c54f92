"""Counts: sizes that are read from a tensor's values, which an engine learns only as it runs."""

from typing import Any

import sympy
import torch
from torch.fx import Node

from ..graph.nodes import expression_of, tensors_of, traced
from .ranges import largest_value

aten = torch.ops.aten


def data_dependent_sizes(node: Node) -> set[sympy.Symbol]:
    sizes = [traced(node), *(n for x in tensors_of(node) for n in x.shape)]
    exprs = (n.node.expr for n in sizes if isinstance(n, torch.SymInt | torch.SymBool))
    return {symbol for expr in exprs for symbol in expr.free_symbols if str(symbol).startswith("u")}


def is_unbacked(symbol: sympy.Basic) -> bool:
    """Whether it stands for an integer or a float that is read from a tensor."""
    return str(symbol).startswith(("u", "zuf"))


def makes_a_data_dependent_size(node: Node) -> bool:
    if node.op != "call_function":
        return False
    if node.target is aten.masked_scatter.default:
        most_missing = largest_value(traced(node).numel() - traced(node.args[2]).numel())
        return most_missing is None or most_missing > 0
    if node.target in (aten.index_put.default, aten._unsafe_index_put.default):
        return _has_values_to_count(*node.args[:3])
    known = map(data_dependent_sizes, node.graph.find_nodes(op="placeholder"))
    return bool((counts := data_dependent_sizes(node)) and counts.difference(*known))


def _has_values_to_count(x: Any, indices: Any, values: Any) -> bool:
    """Under a mask, unless the same values go to each place that it picks."""
    given = {axis: traced(index) for axis, index in enumerate(indices) if index is not None}
    masks = {axis: index for axis, index in given.items() if index.dtype == torch.bool}
    if not masks or len(given) > 1:
        return bool(masks)
    ((axis, mask),) = masks.items()
    after = traced(x).ndim - axis - mask.ndim
    return any(expression_of(n) != 1 for n in traced(values).shape[::-1][after : after + 1])
