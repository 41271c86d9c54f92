"""Patches to how Torch-TensorRT divides a graph between engines and PyTorch."""

import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import GraphModule, Node

from .._compat import ConverterRegistry, TRTPartitioner, backends, compiler, pytree
from ..conversion.support import is_left_to_pytorch
from ..graph.editing import insert_before
from ..graph.nodes import cannot_cross_engines, is_size, traced
from ..lowering.scalars import scalars_behind


def leaving_obstacles_to_pytorch() -> AbstractContextManager[object]:
    """A converter that merely declined would pass the node on to stock's, which may be wrong."""
    stock = ConverterRegistry.__getitem__

    def lookup(registry: Any, node: Any) -> Any:
        is_call = isinstance(node, Node) and node.op == "call_function"
        truncate_double = getattr(registry.compilation_settings, "truncate_double", False)
        if is_call and is_left_to_pytorch(node, truncate_double):
            raise KeyError(node.target)
        return stock(registry, node)

    return patch.object(ConverterRegistry, "__getitem__", lookup)


@contextmanager
def partitioning_scalars_with_their_users() -> Iterator[None]:
    """The partitioner takes a node as soon as it is ready, so a scalar waits for its user."""
    stock = TRTPartitioner.find_deps

    def find_deps(partitioner: Any) -> Any:
        needs = stock(partitioner)
        for user in [node for node in needs if not cannot_cross_engines(node)]:
            group = {user, *scalars_behind(user)}
            outside = set().union(*(needs[node] for node in group)) - group
            for node in group:
                needs[node] |= outside
        return needs

    with patch.object(TRTPartitioner, "find_deps", find_deps):
        yield


def building_no_engine_without_outputs() -> AbstractContextManager[object]:
    """Between operators that are left to PyTorch, a part may hold nothing but assertions."""
    stock = TRTPartitioner.remove_small_acc_subgraphs

    def remove(partitioner: Any, parts: list[Any]) -> Any:
        for part in parts:
            nodes = set(part.nodes)
            part.is_acc &= any(user not in nodes for node in nodes for user in node.users)
        return stock(partitioner, parts)

    return patch.object(TRTPartitioner, "remove_small_acc_subgraphs", remove)


@contextmanager
def passing_sizes_as_integers() -> Iterator[None]:
    """An engine returns a size as a tensor of one element, which many operators do not take."""

    def mending(stock: Callable[..., GraphModule]) -> Callable[..., GraphModule]:
        def compile_module(module: GraphModule, *args: Any, **kwargs: Any) -> GraphModule:
            results = pytree.tree_leaves(module.graph.output_node().args)
            compiled = stock(module, *args, **kwargs)
            for name, part in compiled.named_children():
                if isinstance(part, GraphModule) and "_run_on_acc" not in name:
                    _read_sizes(part)
            _return_sizes(
                compiled, [i for i, x in enumerate(results) if isinstance(traced(x), torch.SymInt)]
            )
            return compiled

        return compile_module

    with ExitStack() as stack:
        for caller in (compiler, backends):
            stack.enter_context(
                patch.object(caller, "compile_module", mending(caller.compile_module))
            )
        yield


def _read_sizes(part: GraphModule) -> None:
    for node in filter(is_size, part.graph.find_nodes(op="placeholder")):
        users = list(node.users)
        first = min(users, default=node.next)  # A part's inputs need not all come first.
        size = insert_before(first, operator.index, node, value=traced(node))
        for user in users:
            user.replace_input_with(node, size)
    part.recompile()


def _return_sizes(module: GraphModule, positions: list[int]) -> None:
    """After a graph break, the model goes on with these."""
    if not positions:
        return
    output = module.graph.output_node()
    results, nesting = pytree.tree_flatten(output.args)
    for index in positions:
        results[index] = insert_before(output, operator.index, results[index], value=None)
    output.args = nesting.unflatten(results)
    module.recompile()
