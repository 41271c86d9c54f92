"""Repeated sums of shifted slices, such as `x[1:] + x[:-1]`.

The builder fuses them by computing each operand anew for every shift, which doubles its time.
"""

import torch
from torch.fx import Graph, Node

from ...graph.nodes import is_pointwise, traced
from .inlining import inline

_MOST_COPIES = 16


def break_deep_stencils(graph: Graph) -> None:
    copies: dict[Node, int] = {}
    for node in list(graph.nodes):
        counts = {source: copies.get(source, 1) for source in node.all_input_nodes}
        if _is_slice(node):
            copies[node] = counts[node.all_input_nodes[0]]
        elif is_pointwise(node) and counts and isinstance(traced(node), torch.Tensor):
            shifted = sum(count for source, count in counts.items() if _is_slice(source))
            copies[node] = max(shifted, *counts.values())
            is_sliced = sum(map(_is_slice, node.users)) > 1
            if copies[node] >= _MOST_COPIES and is_sliced and traced(node).dtype != torch.bool:
                users = list(node.users)
                written = inline(node.next, _written_to_memory, node)
                for user in users:
                    user.replace_input_with(node, written)


def _is_slice(node: Node) -> bool:
    return node.target is torch.ops.aten.slice.Tensor


def _written_to_memory(x: torch.Tensor) -> torch.Tensor:
    """Nothing fuses across a running sum, here of one term."""
    return x[None].cumsum(0, dtype=x.dtype)[0]
