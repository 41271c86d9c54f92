"""PyTorch's loops. An associative scan gets a closed form, and the others' bodies are tidied."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from ...dispatch.registry import REWRITTEN
from ...graph.editing import erase_unused
from ...graph.nodes import traced
from ...graph.subgraphs import subgraph_of
from ...operators.loops import ASSOCIATIVE_SCAN, SCAN, WHILE_LOOP, by_doubling
from .attention import fit_attention_to_its_layer
from .branches import inline_branches
from .inlining import inline

aten = torch.ops.aten

REWRITTEN[ASSOCIATIVE_SCAN] = "associative_scan"


def lower_loops(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=ASSOCIATIVE_SCAN):
        _in_closed_form(node)
    for node in [node for node in graph.nodes if node.target in (SCAN, WHILE_LOOP)]:
        for body in filter(None, map(subgraph_of, node.all_input_nodes)):
            _tidy(body)


def _in_closed_form(node: Node) -> None:
    """The combination works element by element, so it takes all rows as well as one."""
    given: Any = node.args
    source, leaves, others = given
    combine: Any = subgraph_of(source)

    def scanned(leaves: Sequence[Tensor], others: Sequence[Any]) -> Sequence[Tensor]:
        return by_doubling(lambda *rows: combine(*rows, *others), leaves)

    results = inline(node, scanned, list(leaves), list(others))
    for item in list(node.users):
        item.replace_all_uses_with(results[item.args[1]])
        node.graph.erase_node(item)
    node.graph.erase_node(node)
    node.graph.erase_node(source)


def _tidy(body: GraphModule) -> None:
    """Torch-TensorRT's passes do not look inside."""
    graph = body.graph
    for node in list(graph.nodes):
        erase_unused(node)  # Assertions too.
    inline_branches(graph)
    lower_loops(graph)
    fit_attention_to_its_layer(graph, is_beside_a_loop=True)
    for node in graph.find_nodes(op="call_function", target=aten.select.int):
        if _is_from_values(node.args[2]):
            node.replace_all_uses_with(inline(node, _gathered, *node.args))
            graph.erase_node(node)
    body.recompile()


def _is_from_values(index: Any) -> bool:
    return isinstance(size := traced(index), torch.SymInt) and size.node.hint is None


def _gathered(x: Tensor, dim: int, index: Any) -> Tensor:
    """A slice's start is a size, and no size may change from trip to trip."""
    position = torch.full((1,), index, dtype=torch.int64, device=x.device)
    return x.index_select(dim, position % x.shape[dim]).squeeze(dim)
