"""Compiling a program so as to find every blocker, where Torch-TensorRT stops at the first."""

import io
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from .._compat import REPORTS_FAILED_RUNS
from ..blockers import Blocker
from ..compiler.driver import compile_program
from ..compiler.observer import Observer
from ..compiler.status import NEEDS_NO_STATUS
from ..dispatch.support import HAS_CRASHED
from ..errors import UsageError
from ..graph.nodes import source_line
from ..graph.programs import every_node
from ..patches.watching import watching_builds, watching_converters
from ..runtime.cpu.builder import tensorrt_errors
from ..runtime.cpu.engine import engine_of
from ..runtime.plans import CHECKS_OUTPUT
from ..shapes.data_dependent import makes_a_data_dependent_size
from . import causes
from .cuda_graphs import obstacles_to_capture
from .parts import Parts, building_on
from .plans import Binding, Carried, bindings_of, state_of
from .precisions import matmuls_of, weight_bytes
from .reduction import smallest_failing_part


@dataclass
class Build:
    module: Any = None
    plans: list[Any] = field(default_factory=list)
    bindings: list[tuple[list[Binding], list[Binding]]] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    uncapturable: list[str] = field(default_factory=list)
    carried: list[Carried] = field(default_factory=list)
    matmuls: Counter[str] = field(default_factory=Counter)
    weight_bytes: int = 0
    gpus: list[int] = field(default_factory=list)  # If the engine's formats narrow them.
    failing_part: list[Node] = field(default_factory=list)

    @property
    def has_checks(self) -> bool:
        return any(x.name == CHECKS_OUTPUT for _, outputs in self.bindings for x in outputs)


@dataclass
class _Inspection(Observer):
    has_crashed: Callable[[Node], bool]
    has_status_outputs: bool = False
    may_stop: bool = False  # Whether an engine that was built should have one.
    blockers: list[Blocker] = field(default_factory=list)

    def sees(self, graph: Graph) -> None:
        for node in every_node(graph):
            node.meta[HAS_CRASHED] = self.has_crashed(node)
            node.meta[NEEDS_NO_STATUS] = not self.has_status_outputs
            self.may_stop |= not REPORTS_FAILED_RUNS and makes_a_data_dependent_size(node)

    def refuses_sizes(self, blockers: Sequence[Blocker]) -> None:
        self.blockers += blockers

    def builds_several_engines(self, reason: Blocker) -> None:
        self.blockers.append(reason)


def compile_past_blockers(
    program: ExportedProgram,
    inputs: tuple[Any, Any],
    device: torch.device,
    gpus: Sequence[int],
    settings: dict[str, Any],
) -> Build:
    """An operator whose converter crashes is left to PyTorch in the next attempt."""
    crashes: dict[tuple[object, ...], Blocker] = {}
    failure: list[Blocker] = []

    def has_crashed(node: Node) -> bool:
        return _identity(node) in crashes

    while True:
        build, crashed, raised = Build(), list[tuple[Node, Exception]](), None
        inspection, parts = _Inspection(has_crashed), Parts()
        with (
            building_on(device, gpus, builds_apart=True),
            watching_converters(partial(_note, crashed), partial(_note_network, build)),
            watching_builds(partial(_reduce, build, crashed)),
            redirect_stdout(io.StringIO()) if failure else nullcontext(),  # The dry run prints.
            tensorrt_errors() as logged,
        ):
            try:
                build.module = compile_program(program, *inputs, settings, inspection)
                parts.add(build.module)
            except UsageError:
                raise
            except Exception as error:  # Any pass may raise anything, and that is the finding.
                raised = error
        news = {_identity(node): (node, error) for node, error in crashed}
        if news.keys() - crashes.keys():
            crashes |= {key: causes.crash(*found, logged) for key, found in news.items()}
        elif raised and not failure:  # A dry run may still tell what is left to PyTorch.
            failure = [causes.failed_build(raised, logged[:1], program, build.failing_part)]
            settings = settings | {"dryrun": True}
        else:
            left = [n for n in parts.left_to_pytorch if not has_crashed(n)]
            build.plans = list(map(_plan_of, parts.engines))
            build.gpus = next((list(x.gpus) for x in map(engine_of, parts.engines) if x), [])
            build.blockers = [
                *crashes.values(),
                *causes.left_to_pytorch(left),
                *inspection.blockers,
                *failure,
            ]
            build.module = None if failure else build.module
            if build.module and inspection.may_stop and _overlooks_a_stop(device):
                # The plan must have only the model's inputs, so `run` gets an engine of its own.
                with building_on(device, gpus):
                    again = _Inspection(has_crashed, has_status_outputs=True)
                    build.module = compile_program(program, *inputs, settings, again)
            return build


def _plan_of(module: Any) -> Any:
    engine = engine_of(module)
    return memoryview(engine.plan) if engine and engine.plan else module.serialized_engine


def _overlooks_a_stop(device: torch.device) -> bool:
    """The CPU evaluation raises by itself."""
    return device.type == "cuda"


def _note(crashed: list[tuple[Node, Exception]], node: Node, error: Exception) -> None:
    if node.op == "call_function":
        crashed.append((node, error))


def _reduce(build: Build, crashed: list[Any], *failure: Any) -> None:
    if not crashed:
        build.failing_part = smallest_failing_part(*failure)
        crashed.clear()


def _note_network(build: Build, interpreter: Any) -> None:
    build.bindings.append(bindings_of(interpreter))
    build.uncapturable += obstacles_to_capture(interpreter)
    build.carried += state_of(interpreter)
    build.matmuls += matmuls_of(interpreter)
    build.weight_bytes += weight_bytes(interpreter)


def _identity(node: Node) -> tuple[object, ...]:
    """Partitioning renames nodes. And a line that crashes once crashes in each layer."""
    return node.target, source_line(node)
