"""How Torch-TensorRT divides a graph between engines and PyTorch."""

from collections.abc import Callable
from typing import Any

from torch.fx import Node

from ..compiler.passes.scalars import scalars_behind
from ..dispatch.support import is_left_to_pytorch
from ..graph.nodes import cannot_cross_engines


def find_converter(stock: Callable[..., Any], registry: Any, node: Any) -> Any:
    is_call = isinstance(node, Node) and node.op == "call_function"
    truncate_double = bool((settings := registry.compilation_settings) and settings.truncate_double)
    if is_call and is_left_to_pytorch(node, truncate_double):
        raise KeyError(node.target)
    return stock(registry, node)


def find_dependencies(stock: Callable[..., Any], partitioner: Any) -> Any:
    """The partitioner takes a node as soon as it is ready, so a scalar waits for its user."""
    needs = stock(partitioner)
    for user in [node for node in needs if not cannot_cross_engines(node)]:
        group = {user, *scalars_behind(user)}
        outside = set().union(*(needs[node] for node in group)) - group
        for node in group:
            needs[node] |= outside
    return needs


def remove_idle_engines(stock: Callable[..., Any], partitioner: Any, parts: list[Any]) -> Any:
    for part in parts:
        nodes = set(part.nodes)
        part.is_acc &= any(user not in nodes for node in nodes for user in node.users)
    return stock(partitioner, parts)
