"""Capturing a model: a trace for each side of its branches, and a comparison of them with eager."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import sympy
import torch
from torch.export import ExportedProgram

from .. import progress
from ..about import PACKAGE
from ..compile_lock import compile_lock
from ..errors import UsageError, summary
from ..graph.editing import erase_unused
from ..graph.nodes import traced
from ..shapes.guards.assertions import assert_guards
from ..shapes.guards.enforcement import keeps_one_trace
from ..shapes.guards.origins import Origin
from ..shapes.guards.specializations import Specialization
from ..shapes.guards.storage import store
from ..shapes.guards.violations import find_violations, guards_hold_at_opt, region_of, short_lengths
from ..shapes.regions import holds_at
from .padding_branches import Site, where_none_is_taken
from .request import DynamicSize, Example, Request
from .snapshot import preserving_generators
from .specializations import is_served_by, specialize
from .tracer import Liberty, Trace, Tracer, device_of
from .verification import Difference, compare_with_eager
from .views_or_copies import has_writes, layout_conditions
from .waivers import refuse_idle

log = logging.getLogger(PACKAGE)


@compile_lock()
def capture(model: torch.nn.Module, request: Request) -> Trace:
    """A program that gives eager's answers, or an error that names the line where it does not."""
    progress.step("Exporting")
    with preserving_generators(device_of(model)):
        tracer = Tracer(model)
        try:
            return _compared(tracer, request)
        except Exception as failure:
            # Without a liberty the trace may need more guards, but is nearer to the model's code.
            for forgone in _remedies(failure, tracer.liberties):
                try:
                    trace = _compared(Tracer(model, forgone), request)
                except Exception as later:
                    if isinstance(later, UsageError) and not isinstance(failure, UsageError):
                        raise later from None  # This trace got further, and names the cause.
                    continue
                names = " and ".join(liberty.value for liberty in forgone)
                log.info("The model is traced without %s: %s", names, summary(failure))
                return trace
            raise


def _compared(tracer: Tracer, request: Request) -> Trace:
    trace = _first_trace(tracer, request)
    refuse_idle(trace.metadata, request.waivers)
    trace = _finished(_with_specializations(trace, tracer, request))
    tracer.liberties |= {Liberty.PADDING_BRANCHES} if trace.taken else set()
    tracer.liberties |= {Liberty.LAYOUTS} if any(map(has_writes, trace.programs)) else set()
    compare_with_eager(trace, tracer.model, request, tracer.state.written)
    return trace


def _remedies(failure: Exception, liberties: set[Liberty]) -> list[list[Liberty]]:
    taken = [liberty for liberty in Liberty if liberty in liberties]
    if isinstance(failure, Difference):
        return [*([liberty] for liberty in taken), *[taken] * (len(taken) > 1)]
    if isinstance(failure, UsageError):
        return []
    # Much that takes a bool refuses a symbolic one.
    return [[Liberty.COMPARISONS]] * isinstance(failure, TypeError) + [taken] * (len(taken) > 1)


def _first_trace(tracer: Tracer, request: Request) -> Trace:
    tried = [request.example_lengths(DynamicSize.at_opt)]

    def better(trace: Trace, example: Example) -> Trace:
        if (lengths := request.example_lengths(example)) in tried:
            return trace
        tried.append(lengths)
        with suppress(Exception):  # If the model does not take that size, the first stands.
            other = _trace(tracer, request, example)
            # TensorRT builds nothing that is refused at the opt size.
            if guards_hold_at_opt(other.program.graph, other.sizes, other.violations):
                return max(trace, other, key=Trace.merit)
        return trace

    trace = _trace(tracer, request, DynamicSize.at_opt)
    # At a round size, "pad to a multiple" pads nothing, and PyTorch may assume it never does.
    if not trace.is_whole and not _has_only_branches(trace):
        trace = better(trace, DynamicSize.generic)
    # Likewise where strides have worn a length down to 1 or 0.
    if not trace.is_whole and short_lengths(trace.program.graph):
        trace = better(trace, partial(DynamicSize.generic, times=3))
    return trace


def _trace(tracer: Tracer, request: Request, example: Example, apart: bool = False) -> Trace:
    """One in which each branch that was taken with no guard is known to change nothing."""
    while True:
        trace = tracer.trace(request, example, apart)
        sites = trace.taken.keys() - tracer.idle_branches
        if not sites or _are_idle(sites, trace, tracer, request):
            tracer.idle_branches |= sites
            break
        are_idle = {s for s in sites if len(sites) > 1 and _are_idle([s], trace, tracer, request)}
        tracer.idle_branches |= are_idle
        tracer.real_branches |= sites - are_idle or sites
    if Liberty.LAYOUTS in tracer.forgone:
        trace.metadata.add(*layout_conditions(trace.program, trace.sizes))
        trace.violations = find_violations(trace.program.graph, trace.sizes)
    return trace


def _are_idle(sites: Collection[Site], trace: Trace, tracer: Tracer, request: Request) -> bool:
    """Whether the model, where it passes these branches by, does what `trace` does there."""
    point = where_none_is_taken(sites, trace.taken, trace.sizes, region_of(trace.violations))
    if point is None:  # In the ranges, one of them is always taken.
        return all(
            where_none_is_taken([s], trace.taken, trace.sizes, sympy.true) is None for s in sites
        )
    real, tracer.real_branches = tracer.real_branches, tracer.real_branches | {*sites}
    try:
        other = _trace(tracer, request.around(trace.sizes.lengths(point), set()), _at_its_opt)
        passing = Specialization.of(other.program.graph, other.sizes, trace.sizes)
    except Exception:  # The model may raise on that side.
        return False
    finally:
        tracer.real_branches = real
    passing = replace(passing, region=passing.region & region_of(trace.violations))
    is_there = holds_at(passing.region, point)
    return is_there and is_served_by(trace.program, trace.sizes, other.program, passing)


def _with_specializations(trace: Trace, tracer: Tracer, request: Request) -> Trace:
    def around(lengths: Mapping[str, int], static: set[str]) -> ExportedProgram:
        return _finished(_trace(tracer, request.around(lengths, static), _at_its_opt)).program

    specialize(trace.program, trace.sizes, around)
    # `if h == w` has made the two one size, where the model may take any others too.
    if _ties_sizes_in_a_branch(trace) and not keeps_one_trace():
        apart = _trace(tracer, request, DynamicSize.at_opt, apart=True)
        specialize(apart.program, apart.sizes, around)
        return apart if len(apart.metadata.others) > len(trace.metadata.others) else trace
    return trace


def _at_its_opt(size: DynamicSize) -> int:
    return size.span.opt


def _has_only_branches(trace: Trace) -> bool:
    """Another example would only take another side of one."""
    cuts = (violation for violation in trace.violations if violation.cuts_range)
    return not trace.replaced and all(cut.guard.origin is Origin.BRANCH for cut in cuts)


def _ties_sizes_in_a_branch(trace: Trace) -> bool:
    return bool(trace.replaced) and any(
        guard.origin is Origin.BRANCH
        and isinstance(guard.condition, sympy.Eq)
        and not guard.is_waived
        and not guard.condition.free_symbols <= trace.sizes.spans.keys()
        for guard in trace.metadata.guards.values()
    )


def _finished(trace: Trace) -> Trace:
    """With only the guards that matter. The rest would refuse a batch of 1."""
    graph = trace.program.graph
    trace.violations = find_violations(graph, trace.sizes)
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default):
        holds = traced(node.args[0])
        symbols = holds.node.expr.free_symbols if isinstance(holds, torch.SymBool) else set()
        if symbols <= trace.sizes.spans.keys():
            erase_unused(node)
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.item.default):
        erase_unused(node)  # Its value was known.
    assert_guards(graph, trace.sizes, [v for v in trace.violations if v.is_enforced])
    trace.program.graph_module.recompile()
    relaxed = [g for g in trace.metadata.guards.values() if g.origin is Origin.EMPTY]
    store(trace.program, trace.metadata, [*relaxed, *(v.guard for v in trace.violations)])
    return trace
