"""Looking on while Torch-TensorRT converts, for `check`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from torch.fx import GraphModule, Node

from .._compat import TRTInterpreter, compiler, inputs_of_engine
from ..errors import UsageError
from ..graph.nodes import module_of


def watching_converters(
    on_crash: Callable[[Node, Exception], object], on_network: Callable[[Any], object]
) -> AbstractContextManager[object]:
    stock = TRTInterpreter.run_node

    def run_node(interpreter: Any, node: Node) -> Any:
        try:
            result = stock(interpreter, node)
            # TensorRT accepts an invalid layer, and only fails to tell its output's shape.
            len(getattr(result, "shape", ()))
        except Exception as error:
            on_crash(node, error)
            raise
        if node.op == "output":
            on_network(interpreter)
        return result

    return patch.object(TRTInterpreter, "run_node", run_node)


def watching_builds(on_failure: Callable[..., object]) -> AbstractContextManager[object]:
    """`on_failure` is given the graph, the error, and a way to build another graph likewise."""
    stock = compiler.convert_module

    def convert(module: GraphModule, inputs: Any, settings: Any, **options: Any) -> Any:
        for node in module.graph.nodes:
            module_of(node)
        try:
            return stock(module, inputs, settings=settings, **options)
        except UsageError:
            raise
        except Exception as error:
            on_failure(
                module, error, lambda part: stock(part, inputs_of_engine(part), settings=settings)
            )
            raise

    return patch.object(compiler, "convert_module", convert)
