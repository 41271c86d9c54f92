"""A model in, a report out: does it become one engine that answers as eager PyTorch does?"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram

from .. import progress
from ..blockers import Blocker
from ..capture.as_on_cuda import traced_as_on_cuda
from ..capture.calls import Call, as_calls
from ..capture.comparison import Outcome, Verdict
from ..capture.leaves import refuse_meta
from ..capture.methods import as_module
from ..capture.request import Request
from ..capture.snapshot import preserving, preserving_generators
from ..capture.trace import capture
from ..compile_lock import compile_lock
from ..compiler.known_settings import refuse_unknown
from ..errors import BranchError, UsageError
from ..graph.programs import moved
from ..runtime import gpus as named_gpus
from ..runtime.gpus import default_device
from ..shapes.input_sizes import Point
from . import causes
from .batching import largest_batch
from .building import Build, compile_past_blockers
from .culprit import find_culprit
from .reference import Reference, copy_of
from .report import Report
from .samples import Samples
from .state import State
from .tolerance import Tolerance
from .trial import NOTHING_FOUND, Trial, too_large

_CPU = torch.device("cpu")

_SAMPLES_DECIDE = "Drawn values mean nothing to this model where skipped, so your samples decide."
_GIVE_SAMPLES = "If the model needs real data, pass calls of your own as samples=[...]."
_NO_CULPRIT = (
    "Each operator by itself agrees with PyTorch. So the cause is rounding that adds up, a waived "
    "guard, or a rewrite of several operators."
)
_IGNORES_ITS_INPUTS = (
    "The outputs barely depend on the inputs, so agreeing with eager says little. Check with "
    "trained weights, and pass real data as samples=[...]."
)


@compile_lock()
@progress.showing()
def check(
    model: Callable[..., Any] | ExportedProgram,
    inputs: Any = (),
    kwarg_inputs: Mapping[str, Any] | None = None,
    *,
    samples: Iterable[Any] | None = None,
    equal: Sequence[Sequence[str]] = (),
    multiple_of: Mapping[str, int] | None = None,
    waive: Iterable[str] = (),
    gpus: Iterable[str | int] | None = None,
    tolerance: float | None = None,
    **settings: Any,
) -> Report:
    """Build an engine as `compile` would, list all that is in its way, and compare it with eager.

    It needs no GPU, and leaves the model as it is.

    Args:
        model: The model, or an exported program, which has its own ranges and takes no inputs.
        inputs, kwarg_inputs, equal, multiple_of, waive: As for `export`.
        samples: As for `export`. They are also compared, beside random values.
        gpus: The GPUs to build for, such as `["sm_89"]`.
        tolerance: By what share of its largest value an output may be off. By default that
            follows from the model's precision.
        settings: Those of `torch_tensorrt.dynamo.compile`, such as `enable_autocast=True`.

    Example:
        >>> samples = [(torch.rand(1, 4),), (torch.rand(8, 4),)]
        >>> torchtrt_dyn.check(torch.nn.Linear(4, 2), samples=samples).ok
        True
    """
    refuse_unknown(settings)
    targets, given = named_gpus.parse(gpus), Tolerance.given(tolerance)
    inputs, device = settings.pop("arg_inputs", inputs), _device(targets)
    checked: Callable[..., Report] = partial(
        check_program, gpus=targets, tolerance=given, **settings
    )
    if isinstance(model, ExportedProgram):
        if inputs or kwarg_inputs or equal or multiple_of or waive:
            raise UsageError("An exported program is checked over its own ranges: give no inputs.")
        return checked(model, calls=as_calls(samples))
    module = as_module(model)
    asked: Any = {"samples": samples, "equal": equal, "multiple_of": multiple_of, "waive": waive}
    request = Request(module, inputs, kwarg_inputs, **asked, has_values=False)
    eager = copy_of(module, device)
    # The copy shares what cannot be copied, and what the model reaches through a closure.
    with preserving_generators(device), preserving(module):
        try:
            tracing = partial(capture, eager, request)
            trace = traced_as_on_cuda(eager, tracing) if device == _CPU else tracing()
        except BranchError as error:
            return Report.of(device, targets, causes.failed_branch(error))
        except UsageError:
            raise
        except Exception as error:  # The model's own code may raise anything.
            return Report.of(device, targets, causes.failed_export(error))
        if training := list(causes.training_mode(eager, trace.program)):
            return Report.of(device, targets, *training)
        report = checked(trace.program, eager, calls=request.samples)
    report.blockers[:0], report.relations = trace.replaced, request.inferred
    return report


@compile_lock()
def check_program(
    program: ExportedProgram,
    eager: torch.nn.Module | None = None,
    gpus: Sequence[int] = (),
    calls: Sequence[Call] = (),
    tolerance: Tolerance | None = None,
    **settings: Any,
) -> Report:
    """Compile `program` once, and compare it with `eager`, by default the program itself."""
    refuse_meta(program.state_dict.items())
    device, samples = _device(gpus), Samples(program, calls)
    if reason := too_large(samples, samples.example):
        problem, advice = f"At the example's size, {reason}.", "Check with a smaller opt size."
        return Report.of(device, gpus, Blocker("build", problem, None, advice))

    def build(device: torch.device) -> Build:
        inputs = samples.inputs(samples.example, None).copied_to(device)
        given = {"min_block_size": 1} | settings
        return compile_past_blockers(moved(program, device), inputs, device, gpus, given)

    with torch.no_grad(), preserving_generators(device):
        progress.step("Building the engine")
        built = build(device)
        report = Report.of(device, built.gpus or gpus, *dict.fromkeys(built.blockers))
        report.built, report.state = built, State(built.module)
        if built.module is None:
            return report
        report.tolerance = tolerance = tolerance or Tolerance.of(program, device, settings)
        reference = Reference(eager, program, device, report.state.paths)
        trial = Trial(built.module, report.state, reference, program, samples, tolerance, device)
        agreed = _compare(report, trial, samples)
        if agreed and report.ok and not (report.state or built.has_checks):
            given = program, samples, reference, device, agreed[0], tolerance.relative
            report.largest_batch = largest_batch(*given)
        if trial.wrong_calls and report.plans:
            progress.step("Looking for the operator that differs")
            report.reset()
            if device != _CPU:  # A GPU shows nothing of what lies between its layers.
                State(evaluated := build(_CPU).module)
            else:
                evaluated = built.module
            report.culprit = find_culprit(evaluated, trial.wrong_calls, tolerance.relative)
            report.notes += [_NO_CULPRIT] * (report.culprit is None)
        report.reset()
    return report


def _compare(report: Report, trial: Trial, samples: Samples) -> list[Point]:
    """Returns the sizes at which the engine agrees with eager, the least first."""
    witnesses = {b: samples.around(b._point) for b in report.blockers if b._point}
    points, outcomes = samples.points(witnesses.values()), []
    for number, call in enumerate(samples.of_the_user):
        progress.step(f"Comparing with eager, sample {number + 1} of {len(samples.of_the_user)}")
        outcome = trial.with_sample(call)
        outcomes.append(Outcome(outcome.verdict, f"samples[{number}]: {outcome.detail}"))
    drawn = []
    for number, point in enumerate(points, 1):
        progress.step(f"Comparing with eager, size {number} of {len(points)}")
        drawn.append(trial.at(point, is_first=number == 1))
    shapes = [*map(samples.shapes_in, samples.of_the_user), *map(samples.shapes, points)]
    report.runs = list(zip(shapes, _unless_nothing_was_found([*outcomes, *drawn]), strict=True))

    agreed = [p for p, o in zip(points, drawn, strict=True) if o.verdict is Verdict.AGREES]
    # A waived guard is a blocker only if it changes the answer.
    report.blockers = [
        b for b in report.blockers if b.kind != "waived" or witnesses[b] not in agreed
    ]
    if any(outcome.verdict is Verdict.SKIPPED for outcome in drawn):
        report.notes.append(_SAMPLES_DECIDE)
    elif not outcomes and all("eager raises" in outcome.detail for outcome in drawn):
        report.notes.append(_GIVE_SAMPLES)
    elif agreed and trial.ignores_its_inputs():
        report.notes.append(_IGNORES_ITS_INPUTS)
    return agreed


def _device(gpus: Sequence[int]) -> torch.device:
    """A plan for a named GPU may not run on the one that is here."""
    return _CPU if gpus else default_device()


def _unless_nothing_was_found(outcomes: list[Outcome]) -> list[Outcome]:
    """A search that never finds anything agrees with any other."""
    if not all(NOTHING_FOUND in o.detail or o.verdict is Verdict.SKIPPED for o in outcomes):
        return outcomes
    detail = (
        "nothing was found with any values: give samples or a tensor_domain in which something is"
    )
    return [Outcome(Verdict.NOT_VERIFIED, detail)] * len(outcomes)
