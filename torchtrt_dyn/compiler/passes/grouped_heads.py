"""Keys and values that a model repeats for each head of a group. Attention can share them."""

from typing import Any

import torch
from torch.fx import Graph, Node

from ..._compat import RELEASE
from ...graph.editing import erase_unused
from ...graph.nodes import arguments, expression_of, traced
from .attention import ATTENTION

aten = torch.ops.aten

_COPIES = {aten.clone, aten.alias, aten.slice}
_RESHAPES = {aten.view, aten.reshape, aten._reshape_copy, aten._unsafe_view}


def keep_heads_grouped(graph: Graph) -> None:
    for node in (
        graph.find_nodes(op="call_function", target=ATTENTION) if RELEASE >= (2, 14) else ()
    ):
        given = arguments(node)
        repeated = given["key"], given["value"]
        key, value = map(_before_repeating, repeated)
        if key and value and _shape(key)[1] == _shape(value)[1] and node.args[1:3] == repeated:
            node.args = (node.args[0], key, value, *node.args[3:])
            node.update_kwarg("enable_gqa", True)
            for unused in dict.fromkeys(repeated):
                erase_unused(unused)


def _before_repeating(node: Node) -> Node | None:
    """The `x` of `x[:, :, None].expand(b, h, n, t, d).reshape(b, h * n, t, d)`."""
    steps = [node]
    for kinds in (_RESHAPES, {aten.expand}, {aten.unsqueeze, *_RESHAPES}):
        if getattr((step := _behind_copies(steps[-1])).target, "overloadpacket", None) not in kinds:
            return None
        steps.append(step.all_input_nodes[0])
    merged, expanded, single, source = map(_shape, steps)
    if len(source) != 4 or len(expanded) != 5:
        return None
    (batch, heads, *rest), count = source, expanded[2]
    expected = [batch, heads * count, *rest], [batch, heads, count, *rest], [batch, heads, 1, *rest]
    return steps[-1] if (merged, expanded, single) == expected and count.is_Integer else None


def _behind_copies(node: Node) -> Node:
    is_copy = getattr(node.target, "overloadpacket", None) in _COPIES
    is_whole = is_copy and _shape(node) == _shape(node.all_input_nodes[0])
    return _behind_copies(node.all_input_nodes[0]) if is_whole else node


def _shape(node: Node) -> list[Any]:
    return list(map(expression_of, traced(node).shape))
