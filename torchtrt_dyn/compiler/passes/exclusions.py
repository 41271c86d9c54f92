"""`torch_executed_ops`: no pass may rewrite an operator that the user keeps in PyTorch."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from torch.fx import Graph

from ..._compat import ConverterRegistry, OpOverload


class _Hidden:
    """Computes as its operator does, but no pass knows it."""

    def __init__(self, operator: OpOverload) -> None:
        self.operator, self.__name__ = operator, operator.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.operator(*args, **kwargs)


@contextmanager
def hiding(graph: Graph, operators: Collection[Any]) -> Iterator[None]:
    """Torch-TensorRT takes each of `operators` as itself or by its name."""
    for node in graph.nodes if operators else ():
        if isinstance(target := node.target, OpOverload) and target._schema.returns:
            names = target, ConverterRegistry.qualified_name_or_str(target)
            if any(name in operators for name in names):
                node.target = _Hidden(target)
    try:
        yield
    finally:
        for node in graph.nodes if operators else ():
            if isinstance(node.target, _Hidden):
                node.target = node.target.operator
