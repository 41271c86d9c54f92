"""Compiling for this machine: real engines where there is a GPU, evaluated ones elsewhere."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import GraphModule, Node

from .. import switch
from .._compat import backends, compiler
from ..offline.build import building_for_cpu


@dataclass
class Compilation:
    """What Torch-TensorRT made of the graphs that it was given."""

    engines: list[Any] = field(default_factory=list)
    left_to_pytorch: list[Node] = field(default_factory=list)


@contextmanager
def compiling(device: torch.device) -> Iterator[Compilation]:
    """Watch Torch-TensorRT compile, through any of its entry points, for tensors on `device`."""
    compilation = Compilation()
    with (
        building_for_cpu() if device.type == "cpu" else nullcontext(),
        switch.beneath(_watching(compiler, compilation)),
        _watching(backends, compilation),
    ):
        yield compilation


@contextmanager
def _watching(caller: Any, compilation: Compilation) -> Iterator[None]:
    stock = caller.compile_module

    def compile_module(*args: Any, **kwargs: Any) -> GraphModule:
        module: GraphModule = stock(*args, **kwargs)
        _survey(module, compilation)
        return module

    with patch.object(caller, "compile_module", compile_module):
        yield


def _survey(module: GraphModule, compilation: Compilation) -> None:
    for node in module.graph.nodes:
        if node.op == "call_module":
            child = module.get_submodule(node.target)
            if hasattr(child, "serialized_engine"):
                compilation.engines.append(child)
            elif isinstance(child, GraphModule) and "_run_on_acc" not in node.target:
                _survey(child, compilation)
        elif node.op == "call_function" and node.target is not operator.getitem:
            compilation.left_to_pytorch.append(node)
