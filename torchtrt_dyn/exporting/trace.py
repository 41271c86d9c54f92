"""Tracing a model for the ranges that were asked for, and finding what became of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import prod
from traceback import extract_stack
from unittest.mock import patch

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .._compat import accepting_narrowed_ranges, keeping_ranges
from ..errors import Blocker
from ..graph import frames
from ..graph.editing import erase_unused
from ..graph.input_sizes import NAME, Axis, InputSizes, axes_of, user_inputs
from ..graph.limits import refuse_huge_tensors
from ..graph.nodes import traced
from ..guards.assertions import assert_guards
from ..guards.record import Record, read_program
from ..guards.violations import Violation, find_violations, guards_hold_at_opt, short_lengths
from ..patches.symbolic_indices import SelectingInExport
from ..releases import default_device
from .linspace import SpacingInExport
from .request import DynamicSize, Request


@dataclass
class Trace:
    program: ExportedProgram
    sizes: InputSizes
    violations: list[Violation]
    replaced: list[Blocker]  # Sizes that became static, or equal to another.

    def merit(self) -> tuple[int, float]:
        enforced = [violation for violation in self.violations if violation.is_enforced]
        return -len(self.replaced), prod(1 - v.share for v in enforced)

    @property
    def is_whole(self) -> bool:
        return self.merit() == (0, 1)

    def narrowed_ranges(self) -> list[Blocker]:
        cuts = [violation.as_blocker() for violation in self.violations]
        return [*self.replaced, *(cut for cut in cuts if cut.kind == "range")]


def trace_model(model: torch.nn.Module, request: Request) -> Trace:
    def better(trace: Trace, example: Callable[[DynamicSize], int]) -> Trace:
        with suppress(Exception):  # If the model does not take that size, the first trace stands.
            other = _traced(model, request, example)
            # TensorRT builds nothing that is refused at the opt size.
            if guards_hold_at_opt(other.program.graph, other.sizes, other.violations):
                return max(trace, other, key=Trace.merit)
        return trace

    trace = _traced(model, request, DynamicSize.at_opt)
    # At a round size, "pad to a multiple" pads nothing, and PyTorch may assume that it never does.
    if not trace.is_whole:
        trace = better(trace, DynamicSize.generic)
    # Likewise where strides have worn a length down to 1 or 0.
    if not trace.is_whole and short_lengths(trace.program.graph):
        trace = better(trace, partial(DynamicSize.generic, times=3))
    _keep_only_guards_that_matter(trace)
    return trace


def _traced(
    model: torch.nn.Module, request: Request, example: Callable[[DynamicSize], int]
) -> Trace:
    weights = next(chain(model.parameters(), model.buffers()), None)
    device = default_device() if weights is None else weights.device
    args, kwargs, shapes = request.examples(device, example)
    with (
        keeping_ranges(),
        accepting_narrowed_ranges(),
        SelectingInExport(),
        SpacingInExport(),
        _noting_replacements() as causes,
    ):
        program = torch.export.export(
            model,
            args,
            kwargs,
            dynamic_shapes=shapes,
            strict=False,
            prefer_deferred_runtime_asserts_over_guards=True,
        )
    refuse_huge_tensors(program.graph)
    placeholders = user_inputs(program)
    for node, name in zip(placeholders, request.leaves, strict=True):
        node.meta["custom"] = {NAME: name}
    sizes = InputSizes(placeholders)
    asked = [
        (axis, request.sizes[str(axis)])
        for axis in axes_of(placeholders)
        if str(axis) in request.sizes
    ]
    for axis, size in asked:
        sizes.ask(axis, size.span)
    narrowed = [
        _narrowing(axis, sizes, causes)
        for axis, size in asked
        if not _is_as_asked(axis, size, sizes)
    ]
    if not sizes.env:
        return Trace(program, sizes, [], narrowed)
    Record.of(sizes.env).asked = sizes.spans
    read_program(program, sizes.env)
    return Trace(program, sizes, find_violations(program.graph, sizes), narrowed)


def _is_as_asked(axis: Axis, size: DynamicSize, sizes: InputSizes) -> bool:
    owners = {str(sizes.sources.get(symbol)) for symbol in axis.expr.free_symbols}
    return owners <= set(size.axes) and sizes.ends(axis) == (size.span.min, size.span.max)


def _narrowing(axis: Axis, sizes: InputSizes, causes: dict[sympy.Expr, str | None]) -> Blocker:
    problem = "Export narrowed {} to {}..{}".format(axis, *sizes.ends(axis))
    if (value := sizes.spell(axis.expr)) != str(axis):
        problem += f", where it must be {value}"
    related = (
        cause for expr, cause in causes.items() if expr.free_symbols & axis.expr.free_symbols
    )
    advice = "Ask for that range, and say which sizes are the same with equal=."
    return Blocker("range", f"{problem}.", next(related, causes.get(axis.expr)), advice)


@contextmanager
def _noting_replacements() -> Iterator[dict[sympy.Expr, str | None]]:
    """For each value that took the place of a symbol, the line that made it so."""
    causes: dict[sympy.Expr, str | None] = {}
    stock = ShapeEnv._set_replacement

    def set_replacement(
        env: ShapeEnv, symbol: sympy.Symbol, value: sympy.Expr, message: str
    ) -> None:
        if symbol != value and value not in causes:
            stack = frames.inside_export(reversed(extract_stack()))
            causes[value] = frames.location(frames.model_frame(stack))
        stock(env, symbol, value, message)

    with patch.object(ShapeEnv, "_set_replacement", set_replacement):
        yield causes


def _keep_only_guards_that_matter(trace: Trace) -> None:
    """The others would refuse a batch of 1, and once saved could not be told from these."""
    graph = trace.program.graph
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default):
        holds = traced(node.args[0])
        symbols = holds.node.expr.free_symbols if isinstance(holds, torch.SymBool) else set()
        if symbols <= trace.sizes.spans.keys():
            erase_unused(node)
    assert_guards(graph, trace.sizes, [v for v in trace.violations if v.is_enforced])
    trace.program.graph_module.recompile()
