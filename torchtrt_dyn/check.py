"""An exported program in, a report out: does it become one engine that answers as eager does?"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass

from ._compat import torch_tensorrt
from .comparison import Outcome, Verdict, compare, tolerance
from .engines import compiling, default_device
from .errors import NotVerifiedError
from .nodes import operator_name, source_line, tensors_of
from .samples import Point, Samples
from .support import OBSTACLE

# A size is not run if one tensor would be larger than this: 1 GiB of float32.
MAX_ELEMENTS = 2**28


@dataclass(frozen=True)
class Fallback:
    """An operator that is left to PyTorch."""

    operator: str
    reason: str
    source: str | None


@dataclass
class Report:
    gpu: str | None  # None where values come from the CPU evaluation.
    error: str | None = None
    plans: list[bytes] = field(default_factory=list)
    left_to_pytorch: list[Fallback] = field(default_factory=list)
    runs: list[tuple[dict[str, list[int] | int], Outcome]] = field(default_factory=list)

    @property
    def is_one_engine(self) -> bool:
        return len(self.plans) == 1 and not self.left_to_pytorch

    @property
    def verdicts(self) -> set[Verdict]:
        return {outcome.verdict for _, outcome in self.runs}

    @property
    def ok(self) -> bool:
        return self.is_one_engine and self.verdicts - {Verdict.INVALID} == {Verdict.AGREES}


def check_program(
    program: ExportedProgram,
    on_step: Callable[[str], object] = lambda step: None,
    eager: Callable[..., Any] | None = None,
) -> Report:
    """Compile `program` once, and compare it with `eager`, by default the program itself."""
    device = default_device()
    samples = Samples(program)
    report = Report(gpu=torch.cuda.get_device_name() if device.type == "cuda" else None)
    dtypes = {tensor.dtype for node in program.graph.nodes for tensor in tensors_of(node)}
    if reason := _too_large(samples, samples.example):
        report.error = f"At the example's size, {reason}"
        return report

    with torch.no_grad(), compiling(device) as compilation:
        on_step("Building the engine")
        try:
            program = move_to_device_pass(program, device)
            # A copy, taken first: compiling strips the program's checks and shares its buffers.
            eager = eager or copy.deepcopy(program.module())
            args, kwargs = samples.inputs(samples.example, device)
            compiled = torch_tensorrt.dynamo.compile(
                program, arg_inputs=args, kwarg_inputs=kwargs, min_block_size=1
            )
        except Exception as error:  # Any converter may raise anything, and that is the finding.
            report.error = _summary(error)
            return report
        report.plans = [engine.serialized_engine for engine in compilation.engines]
        report.left_to_pytorch = [
            Fallback(
                operator_name(node.target),
                node.meta.get(OBSTACLE, "no converter takes it"),
                source_line(node),
            )
            for node in compilation.left_to_pytorch
        ]

        points = samples.points()
        for number, point in enumerate(points, 1):
            on_step(f"Comparing with eager PyTorch, size {number} of {len(points)}")
            outcome = _run(compiled, eager, samples, point, device, tolerance(dtypes, device))
            report.runs.append((samples.shapes(point), outcome))
    return report


def _run(
    compiled: Callable[..., Any],
    eager: Callable[..., Any],
    samples: Samples,
    point: Point,
    device: torch.device,
    allowed: float,
) -> Outcome:
    if reason := _too_large(samples, point):
        return Outcome(Verdict.NOT_VERIFIED, reason)

    def attempt(module: Callable[..., Any]) -> Any:
        args, kwargs = samples.inputs(point, device)
        try:
            return module(*args, **kwargs)
        except Exception as error:
            return error

    actual, expected = attempt(compiled), attempt(eager)
    if isinstance(actual, NotVerifiedError):
        return Outcome(Verdict.NOT_VERIFIED, str(actual))
    if isinstance(expected, Exception):
        if isinstance(actual, Exception):
            return Outcome(Verdict.INVALID, f"eager raises too: {_summary(expected)}")
        return Outcome(
            Verdict.DIFFERS, f"the engine answers, but eager raises {_summary(expected)}"
        )
    if isinstance(actual, Exception):
        return Outcome(Verdict.REFUSED, _summary(actual))
    return compare(actual, expected, allowed)


def _too_large(samples: Samples, point: Point) -> str | None:
    count = samples.largest_tensor(point)
    if count <= MAX_ELEMENTS:
        return None
    return f"a tensor would have {count:,} elements, and the limit is {MAX_ELEMENTS:,}"


def _summary(error: Exception) -> str:
    # The FX interpreter appends the whole graph's context after a blank line.
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10) * 2)[0]}"
