"""`torch.cond` computes both branches and selects, so the engine never waits for the condition."""

from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ...dispatch.registry import REWRITTEN
from ...graph.editing import erase_unused
from ...graph.nodes import expression_of, tensors_of
from .inlining import copy_before, inline

COND = torch.ops.higher_order.cond
REWRITTEN[COND] = "torch.cond"


def inline_branches(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=COND):
        arguments: Any = node.args
        condition, *names, operands = arguments
        branches: list[GraphModule] = [getattr(graph.owning_module, n.target) for n in names]
        for branch in branches:
            inline_branches(branch.graph)
        if not (all(map(_is_plain, branches)) and _shapes(branches[0]) == _shapes(branches[1])):
            continue
        then, otherwise = (copy_before(node, branch.graph, operands) for branch in branches)
        for item in list(node.users):
            index: Any = item.args[1]
            item.replace_all_uses_with(
                inline(node, _chosen, condition, then[index], otherwise[index])
            )
            graph.erase_node(item)
        erase_unused(node)
        for name in names:
            if not name.users:
                graph.erase_node(name)
                delattr(graph.owning_module, name.target)


def _chosen(condition: Any, then: torch.Tensor, otherwise: torch.Tensor) -> torch.Tensor:
    if not isinstance(condition, torch.Tensor):
        condition = torch.scalar_tensor(condition, dtype=torch.bool, device=then.device)
    return torch.where(condition.reshape(()).bool(), then, otherwise)


def _is_plain(branch: GraphModule) -> bool:
    results: Any = branch.graph.output_node().args[0]
    has_only_tensors = all(isinstance(result, Node) and tensors_of(result) for result in results)
    return has_only_tensors and not branch.graph.find_nodes(op="get_attr")


def _shapes(branch: GraphModule) -> list[Any]:
    results: Any = branch.graph.output_node().args[0]
    return [list(map(expression_of, x.shape)) for node in results for x in tensors_of(node)]
