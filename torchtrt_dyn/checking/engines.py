"""Compiling for this machine: real engines where there is a GPU, evaluated ones elsewhere."""

import operator
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..patches.no_gpu import building_for_cpu
from ..patches.watching import watching_modules
from .signals import raising_on

# Patches that overlapped in two threads would be undone in the wrong order.
_one_at_a_time = threading.RLock()

# They cost nothing: these only name an engine's result, or view it as complex numbers.
_FREE = (
    operator.getitem,
    operator.index,
    torch.ops.aten.view_as_real.default,
    torch.ops.aten.view_as_complex.default,
)


@dataclass
class Compilation:
    """What Torch-TensorRT made of the graphs that it was given."""

    engines: list[Any] = field(default_factory=list)
    left_to_pytorch: list[Node] = field(default_factory=list)


@contextmanager
def compiling(device: torch.device, gpus: Sequence[int] = ()) -> Iterator[Compilation]:
    """Watch Torch-TensorRT compile, through any of its entry points, for tensors on `device`."""
    compilation = Compilation()
    with (
        _one_at_a_time,
        raising_on(signal.SIGINT, KeyboardInterrupt()),
        building_for_cpu(gpus) if device.type == "cpu" else nullcontext(),
        watching_modules(partial(_survey, compilation=compilation)),
    ):
        yield compilation


def _survey(module: GraphModule, compilation: Compilation) -> None:
    for node in module.graph.nodes:
        if node.op == "call_module":
            child = module.get_submodule(node.target)
            if hasattr(child, "serialized_engine"):
                compilation.engines.append(child)
            elif isinstance(child, GraphModule) and "_run_on_acc" not in node.target:
                _survey(child, compilation)
        elif node.op == "call_function" and node.target not in _FREE:
            compilation.left_to_pytorch.append(node)
