"""Adding and removing graph nodes, with the traced values that converters rely on."""

import operator
from collections.abc import Callable
from typing import Any

from torch.fx import Node
from torch.fx.node import map_arg


def insert_before(anchor: Node, target: Callable[..., Any], *args: Any, value: object) -> Node:
    with anchor.graph.inserting_before(anchor):
        node = anchor.graph.call_function(target, args)
    node.meta = {"val": value, "stack_trace": anchor.meta.get("stack_trace")}
    return node


def erase_unused(node: Node) -> None:
    """Erase `node` if nothing uses it, and then what only it used."""
    pending = [node]
    while pending:
        node = pending.pop()
        if node.op == "call_function" and not node.users and not node._erased:
            pending += node.all_input_nodes
            node.graph.erase_node(node)


def replace_results(node: Node, results: Any) -> None:
    """Erase `node`. Where it gave a list, each reader of an item gets that of `results`."""
    for user in list(node.users):
        if user.target is operator.getitem and isinstance(results, list | tuple):
            replace_results(user, results[user.args[1]])  # type: ignore[index]
        else:
            given: Any = map_arg((user.args, user.kwargs), lambda x: results if x is node else x)
            user.args, user.kwargs = given
    node.graph.erase_node(node)
