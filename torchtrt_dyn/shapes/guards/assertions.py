"""Writing conditions on a graph's input sizes into the graph."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from traceback import format_list
from typing import Any

import sympy
import torch
from torch.fx import Graph, Proxy
from torch.fx.proxy import GraphAppendingTracer

from ..._compat import FloorDiv, Mod, PythonMod, Where
from ...graph.nodes import traced
from ..input_sizes import Axis, InputSizes, axes_of
from ..regions import is_zero
from .origins import Guard
from .proxies import traced_choice, written
from .violations import Violation

aten = torch.ops.aten

# The message of an assertion that the pack wrote starts with this.
PREFIX = "the model was traced for "


def assert_guards(graph: Graph, sizes: InputSizes, violations: Iterable[Violation]) -> None:
    for violation in violations:
        stack = "".join(format_list([violation.guard.frame] if violation.guard.frame else []))
        assert_condition(graph, sizes, violation.holds, violation.refusal, stack)


def assert_condition(
    graph: Graph, sizes: InputSizes, holds: sympy.Basic, text: str, stack_trace: str = ""
) -> None:
    with _appending(graph, stack_trace):
        _assert(_computed(holds, sizes, GraphAppendingTracer(graph)), PREFIX + text)


def relations(sizes: InputSizes) -> dict[Axis, str]:
    """The axes that are tied to others or to a multiple, which no profile can say, and how."""
    found = {}
    for axis in sizes.axes:
        is_source = any(axis is source for source in sizes.sources.values())
        if is_source and (factor := sizes.factor_and_offset(*axis.expr.free_symbols)[0]) > 1:
            rest = int(axis.expr.subs(*axis.expr.free_symbols, 0)) % factor
            found[axis] = f"{axis} % {factor} == {rest}. Pad the input, or change multiple_of."
        elif not is_source and axis.expr.free_symbols <= sizes.sources.keys():
            formula = sizes.spell(axis.expr)
            found[axis] = f"{axis} == {formula}. Give it that length, or export them apart."
    return found


def assert_relations(graph: Graph, sizes: InputSizes) -> None:
    tracer = GraphAppendingTracer(graph)
    for axis, text in relations(sizes).items():
        with _appending(graph, ""):
            _assert(_read(axis, tracer) == _computed(axis.expr, sizes, tracer), PREFIX + text)


def write_size(graph: Graph, sizes: InputSizes, expr: sympy.Basic) -> Any:
    """A node that computes `expr` from the graph's inputs, or a plain number."""
    with _appending(graph, ""):
        value = _computed(expr, sizes, GraphAppendingTracer(graph))
    return value.node if isinstance(value, Proxy) else value


def assert_on_values(graph: Graph, sizes: InputSizes, guards: Iterable[Guard]) -> None:
    """Conditions on sizes that are read from values, which no profile can enforce."""
    tracer = GraphAppendingTracer(graph)
    # Each is read where it first appears.
    readable = {axis.expr: axis for axis in reversed(list(axes_of(graph.nodes)))}
    for guard in guards:
        counts = guard.condition.free_symbols - sizes.sources.keys()
        if counts and counts <= readable.keys() and not _is_inherent(guard.condition):
            with _appending(graph, "".join(format_list([guard.frame] if guard.frame else []))):
                found = {
                    symbol: _read(readable[symbol], tracer) for symbol in sorted(counts, key=str)
                }
                holds = _computed(guard.condition, sizes, tracer, found)
                _assert(holds, f"{PREFIX}{sizes.spell(guard.condition)}")


def _is_inherent(condition: Any) -> bool:
    """No count is as large as the end of an open slice."""
    is_bound = isinstance(condition, sympy.GreaterThan | sympy.LessThan)
    return is_bound and (condition.gts.is_Integer and condition.gts >= 2**31 - 1)


def _assert(holds: Any, message: str) -> None:
    holds.node.graph.call_function(aten._assert_scalar.default, (holds.node, message))


def _computed(expr: Any, sizes: InputSizes, tracer: GraphAppendingTracer, found: Any = ()) -> Any:
    def symbol_value(symbol: Any) -> Any:
        if symbol in found:
            return found[symbol]
        factor, offset = sizes.factor_and_offset(symbol)
        length = _read(sizes.sources[symbol], tracer)
        return length if (factor, offset) == (1, 0) else (length - offset) // factor

    values = {symbol: symbol_value(symbol) for symbol in sorted(expr.free_symbols, key=str)}
    return written(expr.replace(lambda part: part.is_Relational, _false_if_undefined), values)


def _false_if_undefined(relation: Any) -> Any:
    """An engine computes every part of a condition, and stops at a division by zero."""

    def safe(division: Any) -> Any:
        a, b = division.args
        return division.func(a, Where(is_zero(b), sympy.S.One, b), evaluate=False)

    def is_risky(part: Any) -> bool:
        return isinstance(part, FloorDiv | Mod | PythonMod) and not part.args[1].is_number

    are_defined = (~is_zero(division.args[1]) for division in relation.find(is_risky))
    return sympy.And(*are_defined, relation.replace(is_risky, safe))


def _read(axis: Axis, tracer: GraphAppendingTracer) -> Any:
    node = axis.node
    if axis.index is not None:
        node = node.graph.call_function(aten.sym_size.int, (node, axis.index))
    return Proxy(node, tracer)


@contextmanager
def _appending(graph: Graph, stack_trace: str) -> Iterator[None]:
    """At the end, so that no other layer's name, by which refit finds weights, depends on them."""
    output = graph.output_node()
    last = output.prev
    with graph.inserting_before(output):
        yield
    while (last := last.next) is not output:
        last.meta = {"stack_trace": stack_trace, "nn_module_stack": {}}
        if callable(last.target) and last.target is not aten._assert_scalar.default:
            function = traced_choice if last.target is torch.sym_ite else last.target
            last.meta["val"] = function(*map(traced, last.args))
