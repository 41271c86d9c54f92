"""Patches that only look on while Torch-TensorRT compiles."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

from torch.fx import GraphModule, Node

from .. import switch
from .._compat import TRTInterpreter, backends, compiler


@contextmanager
def watching_modules(on_compiled: Callable[[GraphModule], object]) -> Iterator[None]:
    def watching(caller: Any) -> Iterator[None]:
        stock = caller.compile_module

        def compile_module(*args: Any, **kwargs: Any) -> GraphModule:
            module: GraphModule = stock(*args, **kwargs)
            on_compiled(module)
            return module

        with patch.object(caller, "compile_module", compile_module):
            yield

    with (
        switch.beneath(contextmanager(watching)(compiler)),
        switch.beneath(contextmanager(watching)(backends)),
    ):
        yield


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
