"""Tracing a model again for the sizes at which its guards fail."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import sympy
from torch.export import ExportedProgram

from ..shapes.guards.enforcement import keeps_one_trace
from ..shapes.guards.metadata import TraceMetadata
from ..shapes.guards.origins import Origin
from ..shapes.guards.programs import sizes_and_metadata
from ..shapes.guards.specializations import Specialization
from ..shapes.guards.violations import Violation, find_violations
from ..shapes.input_sizes import InputSizes, Point, user_inputs
from ..shapes.regions import Region, holds_at, whole_point
from .empties import eager_refuses_an_empty_operand
from .sameness import serves
from .steps import CannotShare, Reader
from .views_or_copies import without_writes

MAX_TRACES = 8

# It is given the length of every dynamic axis, and the names of those that are to be static.
Tracer = Callable[[Mapping[str, int], set[str]], ExportedProgram]


def specialize(first: ExportedProgram, sizes: InputSizes, tracer: Tracer) -> None:
    """Add them to the trace's metadata. One that `first` serves only relaxes its guards."""
    violations = find_violations(first.graph, sizes)
    if not any(map(_is_worth_tracing, violations)):
        return
    metadata = TraceMetadata.of(sizes.env)
    known = [
        Specialization.of(other.graph, sizes_and_metadata(other)[0], sizes)
        for other in metadata.others
    ]
    # Where there is nothing left to learn.
    settled = [sympy.And(*(v.holds for v in violations if _is_worth_tracing(v)))]
    settled += [~v.holds for v in violations if v.is_enforced and not _is_worth_tracing(v)]
    settled += [specialization.region for specialization in known]
    conditions = [violation.holds for violation in violations]
    for _ in range(MAX_TRACES - 1 - len(known)):
        # A trace at 0 or 1 is right for that length alone.
        if (point := whole_point(sizes, ~sympy.Or(*settled), at_least=2)) is None:
            return
        fixed = {s for s, n in point.items() if n < 2}  # PyTorch keeps no such size symbolic.
        static = {str(axis) for axis in sizes.axes if axis.expr.free_symbols <= fixed}
        traced = _attempt(tracer, first, sizes, point, static)
        if traced is None:
            settled.append(sympy.And(*(c if holds_at(c, point) else ~c for c in conditions)))
            continue
        other, specialization = traced
        if _is_a_loop(violations, find_violations(other.graph, specialization.sizes), sizes):
            return
        settled.append(specialization.region)
        conditions += sympy.And.make_args(specialization.region)
        # At other sizes, decomposing the first trace may still rely on its guards.
        is_at_edge = all(v.is_at_edge or v.holds_at(point) for v in violations)
        if is_at_edge and is_served_by(first, sizes, other, specialization):
            _relax(metadata, specialization.region)
        else:
            metadata.others.append(other)


def _is_worth_tracing(violation: Violation) -> bool:
    """Where a precondition fails, eager has no answer."""
    is_open = violation.is_enforced and violation.guard.origin is not Origin.PRECONDITION
    return is_open and (violation.is_at_edge or not keeps_one_trace())


def _attempt(
    tracer: Tracer, first: ExportedProgram, sizes: InputSizes, point: Point, static: set[str]
) -> tuple[ExportedProgram, Specialization] | None:
    with suppress(Exception):  # The model may raise anything at a size that it does not take.
        other = tracer(sizes.lengths(point), static)
        if eager_refuses_an_empty_operand(other.graph):
            return None
        specialization = Specialization.of(other.graph, sizes_and_metadata(other)[0], sizes)
        if (
            holds_at(specialization.region, point)
            and other.call_spec.in_spec == first.call_spec.in_spec
        ):
            return other, specialization
    return None


def _is_a_loop(first: Sequence[Violation], other: Sequence[Violation], sizes: InputSizes) -> bool:
    """Whether each length of an axis needs a trace of its own, and there are too many."""
    ours, theirs = ({v.kept[0] for v in vs if v.kept and v.fixes_a_size} for vs in (first, other))
    spans = (sizes.spans[s] for s, axis in sizes.sources.items() if str(axis) in ours & theirs)
    return any(span.max - span.min >= MAX_TRACES for span in spans)


def is_served_by(
    first: ExportedProgram,
    sizes: InputSizes,
    other: ExportedProgram,
    specialization: Specialization,
) -> bool:
    first, other = without_writes(first), without_writes(other)
    specialization = replace(
        specialization, graph=other.graph, sizes=InputSizes(user_inputs(other))
    )
    own = InputSizes(user_inputs(first))
    reader, firsts = Reader(own), Specialization(first.graph, own, {}, sympy.true, {})
    with suppress(CannotShare):
        ours = reader.read(firsts, dict(_weights(first)))
        theirs = reader.read(specialization, dict(_weights(other)))
        is_alike = first.call_spec.out_spec == other.call_spec.out_spec
        return is_alike and serves(ours, theirs, Region(specialization.region, sizes))
    return False


def _weights(program: ExportedProgram) -> Iterator[tuple[str, Any]]:
    held = {**program.state_dict, **program.constants}
    for spec in program.graph_signature.input_specs:
        yield spec.arg.name, held.get(spec.target or "")


def _relax(metadata: TraceMetadata, region: sympy.Basic) -> None:
    for key, guard in metadata.guards.items():
        if guard.condition.free_symbols & region.free_symbols:
            metadata.guards[key] = replace(guard, unless=sympy.Or(guard.unless, region))
