"""Tracing a model at one example, for the ranges that were asked for."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain
from math import prod
from types import FrameType
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from .._compat import ValueRanges
from ..blockers import Blocker
from ..graph.programs import shape_env_of
from ..runtime.gpus import default_device
from ..shapes.guards.metadata import TraceMetadata
from ..shapes.guards.narrowing import keeping_ranges
from ..shapes.guards.programs import unanswered
from ..shapes.guards.reading import read_program
from ..shapes.guards.violations import Violation, find_violations
from ..shapes.input_sizes import NAME, Axis, InputSizes, axes_of, user_inputs
from ..shapes.limits import refuse_huge_tensors
from .adapters import adapting
from .branches.following import Branches
from .builtins import SymbolicBuiltins
from .containers import noting_lost_items, refuse_lost_items
from .cuda_autocast import autocasting_as_on_cuda
from .leaks import forgetting_fakes
from .leaves import given_domain
from .moving_modules import leaving_modules_where_they_are
from .padding_branches import Site, Taken, taking_padding_branches
from .plain_numbers import comparing_at_once, fixed, sizes_of_plain_types, writing_sizes_as
from .quantizers import tracing_quantizers
from .ranges import accepting_narrowed_ranges
from .recording import Replacement, branching_without_ties, noting_replacements
from .request import DynamicSize, Example, Request
from .scopes import dumping_no_graphs, exporting_for_tensorrt
from .size_arguments import TakingSizes
from .sizes_in_tensors import SizesInTensors
from .stack_traces import recording_the_models_frames
from .state import State
from .symbolic_indices import SelectingInExport
from .waivers import mark_waived

_FOR_A_LOOP = (
    "Python needs this size as a plain number. If it unrolls a loop, write that with "
    "torch._higher_order_ops.scan or torch.while_loop, which become loops in the engine, or with "
    "whole tensors. Otherwise give the axis one length."
)


class Liberty(Enum):
    """Where a trace departs from the model's code, so that it holds at more sizes."""

    ADAPTERS = "the pack's forms of library functions"
    PADDING_BRANCHES = "taking each branch on a remainder"
    TEXT = "a formula for the text of a size, and no hash"
    CONVERSIONS = "an int(), float() and len() that keep a size symbolic"
    COMPARISONS = "comparisons of sizes that stay symbolic"
    LAYOUTS = "the example's choices between a view and a copy"


@dataclass
class Trace:
    program: ExportedProgram
    sizes: InputSizes
    metadata: TraceMetadata
    violations: list[Violation]
    replaced: list[Blocker]  # Sizes that became static, or equal to another.
    taken: Taken = field(default_factory=dict)  # The padding branches that have no guard.
    texts: dict[tuple[sympy.Expr, Any], FrameType] = field(default_factory=dict)  # Sizes written.

    @property
    def programs(self) -> list[ExportedProgram]:
        return [self.program, *self.metadata.others]

    def merit(self) -> tuple[int, float]:
        enforced = [violation for violation in self.violations if violation.cuts_range]
        return -len(self.replaced), prod(1 - v.share for v in enforced)

    @property
    def is_whole(self) -> bool:
        return self.merit() == (0, 1)

    def narrowed_ranges(self) -> list[Blocker]:
        refused = unanswered(self.program, self.sizes, self.metadata)
        cuts = (violation.as_blocker() for violation in refused if violation.point)
        return [*self.replaced, *(cut for cut in cuts if cut.kind == "range")]


class Tracer:
    """It remembers what it took to trace the model, from one trace to the next."""

    def __init__(self, model: torch.nn.Module, forgone: Collection[Liberty] = ()) -> None:
        self.model, self.forgone = model, forgone
        self.state, self._builtins = State(model), SymbolicBuiltins(model)
        self.liberties = {Liberty.COMPARISONS}  # Those that it has taken.
        self.real_branches: set[Site] = set()  # They looked like padding branches.
        self.idle_branches: set[Site] = set()  # They have been shown to be.
        self._branches, self._misread = Branches(model), 0

    def trace(self, request: Request, example: Example, keeps_sizes_apart: bool = False) -> Trace:
        """Again, for as long as a trace shows something that it should have known."""
        while True:
            lessons, taken, texts = self._lessons(), Taken(), dict[Any, FrameType]()
            try:
                with (
                    branching_without_ties() if keeps_sizes_apart else nullcontext(),
                    noting_replacements() as causes,
                ):
                    program = self._export(request, example, taken, texts)
            except Exception:
                if self._lessons() == lessons and not taken:
                    raise
                if self._lessons() == lessons:
                    self.real_branches.add(list(taken)[-1])
            else:
                if self._lessons() == lessons:
                    return _read(program, request, causes, taken, texts)

    def _lessons(self) -> tuple[int, ...]:
        return self.state.lessons, self._builtins.lessons, self._branches.lessons, self._misread

    def _export(self, request: Request, example: Example, taken: Taken, texts: Any) -> Any:
        args, kwargs, shapes = request.examples(device_of(self.model), example)
        constants, lost = SizesInTensors(self.model, self.state.written), list[str]()
        with (
            forgetting_fakes(self.model),
            _exporting(self.model, request, lost),
            self._taking_liberties(taken, texts),
            constants,
            self._branches.followed(),
            self.state.traced(),
        ):
            program = torch.export.export(
                self.model,
                args,
                kwargs,
                dynamic_shapes=shapes,
                strict=False,
                prefer_deferred_runtime_asserts_over_guards=True,
            )
        self._misread += bool(constants.taken_for_constants & self.state.written.keys())
        refuse_lost_items(lost)
        return program

    @contextmanager
    def _taking_liberties(self, taken: Taken, texts: Any) -> Iterator[None]:
        def as_a_formula(size: Any, caller: FrameType) -> None:
            texts[size.node.expr, caller.f_code] = caller
            self.liberties.add(Liberty.TEXT)

        has = {liberty: liberty not in self.forgone for liberty in Liberty}
        with ExitStack() as stack:
            stack.enter_context(sizes_of_plain_types())
            stack.enter_context(writing_sizes_as(as_a_formula if has[Liberty.TEXT] else fixed))
            if not has[Liberty.COMPARISONS]:
                stack.enter_context(comparing_at_once())
            stack.enter_context(self._builtins.bound(has[Liberty.CONVERSIONS]))
            if self._builtins.lessons:
                self.liberties.add(Liberty.CONVERSIONS)
            if has[Liberty.PADDING_BRANCHES]:
                stack.enter_context(taking_padding_branches(self.real_branches.__contains__, taken))
            if has[Liberty.ADAPTERS]:
                stack.enter_context(
                    adapting(self.model, lambda: self.liberties.add(Liberty.ADAPTERS))
                )
            yield


def device_of(model: torch.nn.Module) -> torch.device:
    weights = next(chain(model.parameters(), model.buffers()), None)
    return default_device() if weights is None else weights.device


@contextmanager
def _exporting(model: torch.nn.Module, request: Request, lost: list[str]) -> Iterator[None]:
    def tie_lengths(_: object, args: Any, kwargs: Any) -> None:
        request.tie_lengths(args, kwargs)

    changes: list[Any] = [
        model.register_forward_pre_hook(tie_lengths, with_kwargs=True, prepend=True),
        noting_lost_items(model, lost),
        exporting_for_tensorrt(),
        keeping_ranges(),
        accepting_narrowed_ranges(),
        autocasting_as_on_cuda() if device_of(model).type == "cpu" else nullcontext(),
        SelectingInExport(),
        TakingSizes(),
        tracing_quantizers(model),
        leaving_modules_where_they_are(),
        dumping_no_graphs(),
        recording_the_models_frames(),
    ]
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(change)
        yield


def _read(
    program: ExportedProgram, request: Request, causes: Any, taken: Taken, texts: Any
) -> Trace:
    """What became of the ranges."""
    placeholders = user_inputs(program)
    for node, name in zip(placeholders, request.leaves, strict=True):
        node.meta["custom"] = {NAME: name}
    sizes, env = InputSizes(placeholders), shape_env_of(program)
    asked = {a: request.sizes[str(a)] for a in axes_of(placeholders) if str(a) in request.sizes}
    sizes.ask({axis: size.spans for axis, size in asked.items() if size.formula is None})
    sizes.publish_names()
    for axis, size in asked.items():
        # Export takes each term to be at least 2, and a loaded program would have that guard.
        if size.formula is not None and axis.expr in program.range_constraints:
            program.range_constraints[axis.expr] = ValueRanges(*sizes.ends(axis))
    refuse_huge_tensors(program.graph)
    narrowed = [
        _narrowing(axis, sizes, causes)
        for axis, size in asked.items()
        if size.formula is None and not _is_as_asked(axis, size, sizes)
    ]
    metadata = read_program(program, sizes, env) if env else TraceMetadata()
    metadata.profiles, metadata.is_captured = sizes.profiles, True
    metadata.domains = {n: d for n, spec in request.leaves.items() if (d := given_domain(spec))}
    mark_waived(metadata, request.waivers)
    violations = find_violations(program.graph, sizes)
    return Trace(program, sizes, metadata, violations, narrowed, taken, texts)


def _is_as_asked(axis: Axis, size: DynamicSize, sizes: InputSizes) -> bool:
    owners = {str(sizes.sources.get(symbol)) for symbol in axis.expr.free_symbols}
    return owners <= set(size.axes) and sizes.ends(axis) == (size.span.min, size.span.max)


def _narrowing(axis: Axis, sizes: InputSizes, causes: dict[sympy.Expr, Replacement]) -> Blocker:
    problem = "Export narrowed {} to {}..{}".format(axis, *sizes.ends(axis))
    if (value := sizes.spell(axis.expr)) != str(axis):
        problem += f", where it must be {value}"
    related = (x for expr, x in causes.items() if expr.free_symbols & axis.expr.free_symbols)
    source, is_conversion = next(related, causes.get(axis.expr, (None, False)))
    advice = "Ask for that range, and say which sizes are the same with equal=."
    return Blocker("range", f"{problem}.", source, _FOR_A_LOOP if is_conversion else advice)
