"""What became of a graph: its engines, and what is left to PyTorch."""

import operator
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..compile_lock import compile_lock
from ..compiler.checks import IS_A_CHECK
from ..compiler.status import is_status_check
from ..graph.copies import COPY, COPY_EACH
from ..patches.no_gpu import building_for_cpu
from ..runtime.input_check import Dispatcher
from ..signals import raising_on

# These only name an engine's result, view it as complex numbers, or keep it as state.
_FREE = (
    torch.clone,
    COPY,
    COPY_EACH,
    torch.ops.aten.detach.default,
    operator.getitem,
    operator.index,
    torch.ops.aten.view_as_real.default,
    torch.ops.aten.view_as_complex.default,
)


def _is_free(node: Node) -> bool:
    return node.target in _FREE or IS_A_CHECK in node.meta or is_status_check(node)


def choices_of(compiled: Any) -> list[Any]:
    return list(compiled.choices) if isinstance(compiled, Dispatcher) else [compiled]


@dataclass
class Parts:
    engines: list[Any] = field(default_factory=list)
    left_to_pytorch: list[Node] = field(default_factory=list)

    def add(self, compiled: Any) -> None:
        for module in choices_of(compiled):
            self._add_graph(module)

    def _add_graph(self, module: GraphModule) -> None:
        for node in module.graph.nodes:
            if node.op == "call_module":
                child = module.get_submodule(node.target)
                if hasattr(child, "serialized_engine"):
                    self.engines.append(child)
                elif isinstance(child, GraphModule) and "_run_on_acc" not in node.target:
                    self._add_graph(child)
            elif node.op == "call_function" and not _is_free(node):
                self.left_to_pytorch.append(node)


@contextmanager
def building_on(
    device: torch.device, gpus: Sequence[int] = (), builds_apart: bool = False
) -> Iterator[None]:
    """Inside, engines are real ones for a GPU's tensors, and evaluated ones for the CPU's."""
    with (
        compile_lock(),
        raising_on(signal.SIGINT, KeyboardInterrupt()),
        building_for_cpu(gpus, builds_apart) if device.type == "cpu" else nullcontext(),
    ):
        yield
