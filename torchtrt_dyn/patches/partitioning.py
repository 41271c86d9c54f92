"""Patches to how Torch-TensorRT divides a graph between engines and PyTorch."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

from torch.fx import Node

from .._compat import ConverterRegistry, TRTPartitioner
from ..conversion.support import is_left_to_pytorch
from ..graph.nodes import cannot_cross_engines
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
