"""A model in, a report out: does it become one engine that answers as eager PyTorch does?"""

import copy
from collections.abc import Callable, Mapping, Sequence
from traceback import extract_tb
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass

from .._compat import without_checks
from ..errors import Blocker, NotVerifiedError, UsageError, summary
from ..exporting.request import Request
from ..exporting.trace import trace_model
from ..graph import frames
from ..graph.input_sizes import Point, repair_loaded_sizes
from ..graph.nodes import tensors_of
from ..releases import default_device
from .comparison import Outcome, Verdict, compare, tolerance
from .report import Report
from .samples import Samples
from .survey import compile_past_blockers

# A size is not run if one tensor would be larger than this: 1 GiB of float32.
MAX_ELEMENTS = 2**28


def check(
    model: torch.nn.Module | ExportedProgram,
    inputs: Any = (),
    kwarg_inputs: Mapping[str, Any] | None = None,
    *,
    equal: Sequence[Sequence[str]] = (),
    multiple_of: Mapping[str, int] | None = None,
    **settings: Any,
) -> Report:
    """Compile `model` as `compile` would, list every blocker, and compare with eager PyTorch.

    It needs no GPU. An exported program is checked over its own ranges, and takes no inputs.
    """
    if isinstance(model, ExportedProgram):
        if inputs or kwarg_inputs or equal or multiple_of:
            raise UsageError("An exported program is checked over its own ranges: give no inputs.")
        return check_program(model, **settings)
    request = Request(model, settings.pop("arg_inputs", inputs), kwarg_inputs, equal, multiple_of)
    eager = copy.deepcopy(model).to(default_device())  # Running it may change its buffers.
    try:
        trace = trace_model(eager, request)
    except UsageError:
        raise
    except Exception as error:  # The model's own code may raise anything.
        source = frames.model_frame(frames.inside_export(extract_tb(error.__traceback__)[::-1]))
        advice = "The model must run at its opt size, and not branch on a tensor's values."
        problem = f"PyTorch cannot export the model. {summary(error)}"
        return Report(
            _gpu(), blockers=[Blocker("export", problem, frames.location(source), advice)]
        )
    report = check_program(trace.program, eager=eager, **settings)
    report.blockers[:0] = trace.replaced
    return report


def check_program(
    program: ExportedProgram,
    on_step: Callable[[str], object] = lambda step: None,
    eager: Callable[..., Any] | None = None,
    **settings: Any,
) -> Report:
    """Compile `program` once, and compare it with `eager`, by default the program itself."""
    repair_loaded_sizes(program)
    device, samples, report = default_device(), Samples(program), Report(_gpu())
    dtypes = {tensor.dtype for node in program.graph.nodes for tensor in tensors_of(node)}
    if reason := _too_large(samples, samples.example):
        problem = f"At the example's size, {reason}."
        report.blockers.append(Blocker("build", problem, None, "Check with a smaller opt size."))
        return report

    with torch.no_grad():
        on_step("Building the engine")
        program = move_to_device_pass(program, device)
        # A copy, taken first: the compiled module shares the program's buffers.
        reference = eager or copy.deepcopy(without_checks(program).module())
        inputs = samples.inputs(samples.example, device)
        settings = {"min_block_size": 1} | settings
        compiled, report.plans, blockers = compile_past_blockers(program, inputs, device, settings)

        witnesses = {b: samples.example | b._point for b in blockers if b._point}
        points = samples.points(*witnesses.values()) if compiled else []
        outcomes = []
        for number, point in enumerate(points, 1):
            on_step(f"Comparing with eager PyTorch, size {number} of {len(points)}")
            outcome = _run(compiled, reference, samples, point, device, tolerance(dtypes, device))
            # Where its guard fails, a program is no stand-in for the model.
            if not eager and point in witnesses.values() and outcome.verdict is Verdict.AGREES:
                outcome = Outcome(Verdict.NOT_VERIFIED, "the program was not traced for this size")
            outcomes.append(outcome)
    report.runs = list(zip(map(samples.shapes, points), outcomes, strict=True))
    agreed = [p for p, o in zip(points, outcomes, strict=True) if o.verdict is Verdict.AGREES]
    # A branch on a size of 1 is a blocker only if it changes the answer.
    report.blockers = [
        b for b in dict.fromkeys(blockers) if b.kind != "size 1" or witnesses[b] not in agreed
    ]
    return report


def _gpu() -> str | None:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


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
            return Outcome(Verdict.INVALID, f"eager raises too: {summary(expected)}")
        return Outcome(Verdict.DIFFERS, f"the engine answers, but eager raises {summary(expected)}")
    if isinstance(actual, Exception):
        return Outcome(Verdict.REFUSED, summary(actual))
    return compare(actual, expected, allowed)


def _too_large(samples: Samples, point: Point) -> str | None:
    count = samples.largest_tensor(point)
    if count <= MAX_ELEMENTS:
        return None
    return f"a tensor would have {count:,} elements, and the limit is {MAX_ELEMENTS:,}"
