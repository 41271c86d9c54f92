"""Eager PyTorch, as the reference for an engine."""

import copy
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from .._compat import pytree
from ..capture.adapters.caches import forget_saved_work
from ..capture.cuda_autocast import autocasting_as_on_cuda
from ..capture.snapshot import Snapshot
from ..graph.programs import moved, without_checks
from ..operators.detection import CheckingBoxes, SuppressingAsOnCuda
from ..runtime.cpu.cuda_quantizers import QuantizingAsOnCuda
from ..runtime.cpu.cuda_semantics import ConvolvingAsOnCuda, ResizingAsOnCuda
from ..runtime.input_check import Dispatcher, InputCheck
from ..shapes.guards.programs import sizes_and_metadata, specializations_in
from .parts import choices_of
from .ties import TakingTiesInOrder

Run = Callable[..., Any]
_CPU = torch.device("cpu")


def copy_of(
    model: torch.nn.Module, device: torch.device, given: Mapping[int, torch.Tensor] | None = None
) -> torch.nn.Module:
    """Running may change a model's buffers. `weight_norm` leaves tensors that do not copy."""
    values = [value for module in model.modules() for value in vars(module).values()]
    shared = {id(x): x.detach() for x in values if isinstance(x, torch.Tensor) and not x.is_leaf}
    shared |= given or {}
    try:
        copied = copy.deepcopy(model, dict(shared))
    except TypeError:  # It holds something like a lock or a file, which the copy then shares.
        modules = {id(module): module for module in model.modules()}
        plain = (x for x in values if not isinstance(x, dict | torch.Tensor))
        copied = copy.deepcopy(model, shared | {id(x): x for x in plain if not _copies(x, modules)})
    is_there = all(x.device == device for x in (*copied.parameters(), *copied.buffers()))
    return copied if is_there else copied.to(device)


def _copies(value: object, modules: Mapping[int, Any]) -> bool:
    try:
        copy.deepcopy(value, dict(modules))
    except TypeError:
        return False
    return True


def _module_of(program: ExportedProgram, device: torch.device) -> torch.nn.Module:
    """Each call goes to a trace that is right for its sizes."""
    sizes, metadata = sizes_and_metadata(program)
    modules = [
        without_checks(moved(p, device)).module(check_guards=False)
        for p in (program, *metadata.others)
    ]
    if not metadata.others:
        return modules[0]
    regions = [trace.region for trace in specializations_in(program, sizes, metadata)]
    return Dispatcher(modules, InputCheck(modules[0].graph._codegen, sizes, [], regions))


class Reference:
    def __init__(
        self,
        model: torch.nn.Module | None,
        program: ExportedProgram,
        device: torch.device,
        state: Mapping[str, str] | None = None,
    ) -> None:
        def on(device: torch.device) -> torch.nn.Module:
            return copy_of(_module_of(program, device) if model is None else model, device)

        self._device, self._state = device, state or {}
        self.ties = TakingTiesInOrder()
        self._first = self._run = model if model is not None else on(device)
        self._screen = on(_CPU) if device != _CPU and _reads_at_positions(program) else None

    def start(self) -> None:
        """From the first state again."""
        if self._state:
            state = set(map(id, self.state(self._first).values()))
            weights = {id(x): x for x in self._first.parameters() if id(x) not in state}
            self._run = copy_of(self._first, self._device, weights)

    def state(self, model: torch.nn.Module | None = None) -> dict[str, torch.Tensor]:
        held = (
            Snapshot(choices_of(self._run if model is None else model)[0]).tensors
            if self._state
            else {}
        )
        return {name: held[path] for name, path in self._state.items() if path in held}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._state:
            forget_saved_work(self._run)
        if self._screen:
            self._refuse_indices_out_of_bounds(self._screen, args, kwargs)
        # The same draws each time, and the user's generator stays as it is.
        devices = [] if self._device == _CPU else [self._device]
        with torch.random.fork_rng(devices), self.ties, CheckingBoxes():
            torch.default_generator.manual_seed(0)
            if self._device != _CPU:
                torch.cuda.manual_seed(0)
                return self._run(*args, **kwargs)
            with (
                ConvolvingAsOnCuda(),
                ResizingAsOnCuda(),
                QuantizingAsOnCuda(),
                SuppressingAsOnCuda(),
                autocasting_as_on_cuda(),
            ):
                return self._run(*args, **kwargs)

    def _refuse_indices_out_of_bounds(self, on_cpu: Run, args: Any, kwargs: Any) -> None:
        """On a GPU that error is an assertion, after which the process can use it no more."""
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, (args, kwargs))
        try:
            with torch.random.fork_rng([]), _CPU:
                on_cpu(*args, **kwargs)
        except Exception as error:
            # Any other error may only say that the model needs its GPU.
            if re.search(
                "out of (bounds|range)|negative|must be smaller|invalid max index", str(error), re.I
            ):
                raise


def _reads_at_positions(program: ExportedProgram) -> bool:
    words = "index|gather|scatter|embedding|take|one_hot|repeat_interleave|unpool|wrap_with"
    return any(re.search(words, str(node.target)) for node in program.graph.nodes)
