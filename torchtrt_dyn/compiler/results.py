"""Numbers and None, which a model may return or pass on, and an engine has only as tensors."""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._compat import pytree
from ..graph.editing import insert_before
from ..graph.nodes import is_size, traced


class Results:
    """Stock takes each output for a node, so until it is done a node stands in for any other."""

    def __init__(self, module: GraphModule) -> None:
        output = module.graph.output_node()
        self._results: list[Any] = _leaves(output)
        self._constants = list(filter(_is_a_constant, output.all_input_nodes))
        for first in output.all_input_nodes[:1]:
            _set_leaves(output, [x if isinstance(x, Node) else first for x in self._results])

    def as_the_model_returns(self, compiled: GraphModule) -> GraphModule:
        for name, part in compiled.named_children():
            if isinstance(part, GraphModule) and "_run_on_acc" not in name:
                _read_sizes(part)
        output = compiled.graph.output_node()

        def restored(result: Any, node: Any) -> Any:
            if isinstance(traced(result), torch.SymInt):
                return insert_before(output, operator.index, node, value=None)
            if result in self._constants:  # The caller may write to it.
                return insert_before(output, torch.clone, node, value=traced(result))
            return node if isinstance(result, Node) else result

        _set_leaves(output, list(map(restored, self._results, _leaves(output))))
        compiled.recompile()
        return compiled


def _is_a_constant(node: Node) -> bool:
    """Or a view of one."""
    is_view = getattr(node.target, "is_view", False) or node.target is operator.getitem
    return node.op == "get_attr" or (is_view and _is_a_constant(node.all_input_nodes[0]))


def _leaves(output: Node) -> list[Any]:
    return pytree.tree_leaves(output.args)


def _set_leaves(output: Node, leaves: list[Any]) -> None:
    output.args = pytree.tree_structure(output.args).unflatten(leaves)


def _read_sizes(part: GraphModule) -> None:
    """Many operators take no tensor of one element for a size."""
    for node in filter(is_size, part.graph.find_nodes(op="placeholder")):
        users = list(node.users)
        first = min(users, default=node.next)  # A part's inputs need not all come first.
        size = insert_before(first, operator.index, node, value=traced(node))
        for user in users:
            user.replace_input_with(node, size)
    part.recompile()
