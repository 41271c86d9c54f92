"""Which guards matter: those that some size in the profile violates, to some effect."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import sympy
from torch import SymInt
from torch.fx import Graph

from ..._compat import FloorDiv
from ...blockers import Blocker
from ...graph.frames import location
from ...graph.nodes import expression_of, tensors_of
from ...graph.programs import every_node
from ..evaluation import evaluate_expression
from ..input_sizes import InputSizes, Point
from ..intervals import Span
from ..judge import find
from ..regions import differs, find_in, holds_at, is_zero
from .metadata import TraceMetadata
from .origins import Guard, Origin

_FIRST = {Origin.PRECONDITION: 0, Origin.EMPTY: 1}
_LONGEST_CONDITION = 60
_STRIDES = [2**n for n in range(1, 9)]
_OWN = Origin.BRANCH, Origin.CHOICE
_SAMPLED = 2**12


@dataclass(frozen=True)
class Violation:
    guard: Guard
    condition: str
    is_at_edge: bool  # It fails only at a length of 0 or 1, as `if batch == 1` does.
    is_captured: bool  # Not by a plain export, which traces one side of each branch.
    # The violating size nearest to the opt size. If none is known, the guard is only asserted.
    point: Point | None = None
    size: str = ""
    share: float = 0  # An estimate, of the sizes that the guards before this one allow.
    kept: tuple[str, int, int] | None = None  # What is left of an axis, if only its ends are cut.
    multiple: tuple[str, int] | None = None  # An axis, and a step whose multiples all hold.

    @property
    def is_enforced(self) -> bool:
        return not self.guard.is_waived

    @property
    def cuts_range(self) -> bool:
        return self.is_enforced and not self.is_at_edge and self.point is not None

    @property
    def fixes_a_size(self) -> bool:
        return self.kept is not None and self.kept[1] == self.kept[2]

    @property
    def holds(self) -> sympy.Basic:
        return sympy.Or(self.guard.condition, self.guard.unless)

    def holds_at(self, point: Point) -> bool:
        return holds_at(self.holds, point)

    @property
    def refusal(self) -> str:
        """A plan is given to others, so this has no path and no source text."""
        frame = self.guard.frame
        place = f" ({Path(frame.filename).name}:{frame.lineno})" if frame else ""
        return f"{self.condition}{place}. {self._advice()}"

    def _advice(self) -> str:
        if self.is_captured or self.guard.origin in (Origin.PRECONDITION, Origin.EMPTY):
            return self._remedy()
        return f"Export with torchtrt_dyn.export, which traces the other side too. {self._remedy()}"

    def _remedy(self) -> str:
        frame = self.guard.frame
        if self.multiple:
            return "If it is always a multiple, say so: multiple_of={{{!r}: {}}}.".format(
                *self.multiple
            )
        if self.guard.origin is Origin.EMPTY:
            return "Start the range at 1. If the model runs at 0, use torchtrt_dyn.export."
        if self.fixes_a_size and self.guard.origin is not Origin.BRANCH:
            return "An operator on this line takes no dynamic size there. Give the axis one length."
        if self.fixes_a_size and self.guard.is_conversion:
            return (
                "Python needs this size as a plain number, as a loop or range() does. "
                "Use an operator on the whole tensor, or give the axis one length."
            )
        advice = "Write it without the assumption, or narrow the range."
        if frame and self.guard.origin is Origin.BRANCH:
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            advice += f" If both sides give one answer, pass waive=[{place!r}]."
        return advice

    def as_blocker(self) -> Blocker:
        problem = f"The model was traced for {self.condition}, so the engine refuses {self.size}."
        advice, source = self._advice(), location(self.guard.frame)
        if self.guard.is_waived:
            problem = (
                f"The guard {self.condition} is waived, but may change the answer at {self.size}."
            )
            return Blocker("waived", problem, source, "Remove the waiver.", _point=self.point)
        if self.cuts_range and self.kept:
            narrowed = "Export narrowed {} to {}..{}.".format(*self.kept)
            return Blocker("range", f"{narrowed} {problem}", source, advice, _point=self.point)
        is_one = self.is_at_edge and self.guard.origin is not Origin.EMPTY
        return Blocker("size 1" if is_one else "guard", problem, source, advice, _point=self.point)


def find_violations(
    graph: Graph, sizes: InputSizes, answered: sympy.Basic = sympy.false, but: Origin | None = None
) -> list[Violation]:
    """`answered` is where other traces take over."""
    if sizes.env is None:
        return []
    metadata, short = TraceMetadata.of(sizes.env), short_lengths(graph)
    metadata.add(*(Guard(~is_zero(s), Origin.EMPTY) for s, n in sizes.spans.items() if not n.min))
    # Tracing took these to exceed 1.
    lengths = {expression_of(n) for n in _lengths(graph)} - short.keys()
    found: list[Violation] = []
    guards = [guard for guard in metadata.guards.values() if short or _may_matter(guard)]
    guards = [guard for guard in guards if guard.origin is not but]
    for guard in sorted(guards, key=lambda guard: _FIRST.get(guard.origin, len(_FIRST))):
        guard = _allowing_one(replace(guard, condition=sizes.env.replace(guard.condition)), lengths)
        symbols = guard.condition.free_symbols
        # The other symbols are sizes that depend on a tensor's values.
        if not symbols or not symbols <= sizes.spans.keys():
            continue
        pins = isinstance(guard.condition, sympy.Eq) and _pins_a_length(guard, short, sizes)
        # What an earlier guard refuses needs no second one.
        fails = [
            ~guard.condition,
            *_within((v.holds for v in found if _shadows(v, guard)), symbols),
        ]
        if not (pins or _may_matter(guard)) or find_in(sizes, fails).is_never:
            continue
        matters_at_one = pins or guard.required_by or guard.origin is Origin.CLAMP
        not_one = [differs(n, 1) for n in _within(() if matters_at_one else lengths, symbols)]
        is_new = not any(v.guard.condition == guard.condition and v.is_enforced for v in found)
        if guard.is_waived or guard.origin is Origin.EMPTY:
            is_at_edge = True
        elif not (beyond_one := find_in(sizes, fails + not_one)).is_never:
            fails, is_at_edge = fails if guard.origin in _OWN else fails + not_one, False
            if beyond_one.point is None and guard.origin not in _OWN:
                guard = replace(guard, unless=sympy.Or(guard.unless, *map(sympy.Not, not_one)))
        elif guard.origin in _OWN and is_new:
            is_at_edge = guard.origin is Origin.BRANCH
        else:
            continue
        if (guard := replace(guard, unless=sympy.Or(guard.unless, answered))).unless != sympy.false:
            fails = [~guard.condition, *map(sympy.Not, sympy.Or.make_args(guard.unless))]
        if not (finding := find_in(sizes, fails)).is_never:
            condition = sizes.spell(guard.condition)
            violation = Violation(guard, condition, is_at_edge, metadata.is_captured, finding.point)
            found.append(_described(violation, sizes, fails))
    return found


def _shadows(earlier: Violation, guard: Guard) -> bool:
    """A waiver is checked at each size that it lets through."""
    return earlier.cuts_range or (earlier.guard.origin is Origin.EMPTY and not guard.is_waived)


def region_of(violations: Iterable[Violation]) -> sympy.Basic:
    """Where a trace with these violations is right."""
    return sympy.And(*(violation.holds for violation in violations if violation.is_enforced))


def short_lengths(graph: Graph) -> dict[sympy.Expr, int]:
    """The symbolic lengths that were 0 or 1 in the example."""
    return {expression_of(n): k for n in _lengths(graph) for k in (0, 1) if n.node.hint == k}


def _lengths(graph: Graph) -> list[SymInt]:
    shapes: Iterable[Any] = (x.shape for node in every_node(graph) for x in tensors_of(node))
    return [n for shape in shapes for n in shape if isinstance(n, SymInt)]


def _allowing_one(guard: Guard, lengths: set[sympy.Expr]) -> Guard:
    """Of an operator's `length >= 2`, only that the length is not 0 may matter."""
    n: Any = getattr(guard.condition, "gts", None)
    if guard.origin is not Origin.OPERATOR or n not in lengths:
        return guard
    is_above_one = guard.condition.canonical in ((n > 1).canonical, (n >= 2).canonical)
    return replace(guard, condition=n >= 1) if is_above_one else guard


def _pins_a_length(guard: Guard, short: dict[sympy.Expr, int], sizes: InputSizes) -> bool:
    """Once PyTorch knows a length to be 0 or 1, even for a stride's sake, it may make it static."""
    changes = (differs(n, short[n]) for n in _within(short, guard.condition.free_symbols))
    return any(
        find_in(sizes, [guard.condition, change]).is_never
        and find_in(sizes, [~guard.condition, ~change]).is_never
        for change in changes
    )


def guards_hold_at_opt(graph: Graph, sizes: InputSizes, violations: Iterable[Violation]) -> bool:
    """Those that fail only at a length of 1 too, such as on the number of chunks."""
    opts = [{symbol: max(span.opt, 2) for symbol, span in p.items()} for p in sizes.profiles]
    guards = filter(_may_matter, TraceMetadata.of(sizes.env).guards.values()) if sizes.env else ()
    # With `1 < n`, a reshape only asks whether an axis has a stride.
    conditions = [
        g.condition for g in guards if getattr(g.condition, "lts", None) != 1 and not g.is_waived
    ]
    conditions += [v.guard.condition for v in violations if v.cuts_range]
    # Lowering may yet pin these.
    conditions += [sympy.Eq(n, example) for n, example in short_lengths(graph).items()]
    return all(
        sizes.env.replace(c).xreplace(opt) != sympy.false for c in conditions for opt in opts
    )


def _may_matter(guard: Guard) -> bool:
    """With `a != b`, an operator only declines a short cut: its general path holds there too."""
    is_general_way = guard.origin is Origin.OPERATOR and isinstance(guard.condition, sympy.Ne)
    return guard.origin is not Origin.LAYOUT and not is_general_way


def _within(exprs: Iterable[sympy.Basic], symbols: set[sympy.Symbol]) -> list[sympy.Basic]:
    return [expr for expr in exprs if expr.free_symbols and expr.free_symbols <= symbols]


def _described(violation: Violation, sizes: InputSizes, fails: list[sympy.Basic]) -> Violation:
    """With what a message says about the sizes that meet all of `fails`."""
    guard, point, condition = violation.guard, violation.point, violation.condition
    if guard.required_by:
        condition += f", which {guard.required_by} requires"
    if point is None:
        return replace(violation, condition=condition)
    kept = multiple = None
    if len(point) == 1:
        (symbol,), failure = point, sympy.And(*fails, evaluate=False)
        kept = _kept(symbol, failure, sizes)
        multiple = None if kept else _multiple(guard, symbol, failure, sizes)
    if kept and len(condition) > _LONGEST_CONDITION and not guard.required_by:
        condition = "{1} <= {0} <= {2}".format(*kept)
    draw = np.random.default_rng(0).integers
    sample = {s: draw(sizes.spans[s].min, sizes.spans[s].max + 1, _SAMPLED) for s in point}
    failing = reduce(np.logical_and, (evaluate_expression(c, sample) for c in fails))
    share, size = max(float(np.mean(failing)), 1 / _SAMPLED), sizes.spell_point(point)
    return replace(
        violation, condition=condition, size=size, share=share, kept=kept, multiple=multiple
    )


def _kept(symbol: sympy.Symbol, failure: Any, sizes: InputSizes) -> tuple[str, int, int] | None:
    span, axis = sizes.spans[symbol], sizes.sources[symbol]
    first, last = (find([~failure], {symbol: span._replace(opt=n)}).point for n in span[::2])
    if not (first and last):
        return None
    if not find([failure], {symbol: Span(first[symbol], first[symbol], last[symbol])}).is_never:
        return None
    return str(axis), int(axis.expr.xreplace(first)), int(axis.expr.xreplace(last))


def _multiple(
    guard: Guard, symbol: sympy.Symbol, failure: Any, sizes: InputSizes
) -> tuple[str, int] | None:
    """The least step whose multiples all hold, among the first lengths. It is only advice."""
    span, (factor, offset) = sizes.spans[symbol], sizes.factor_and_offset(symbol)
    values = np.arange(span.min, min(span.max + 1, span.min + 2**16))
    fails = np.broadcast_to(evaluate_expression(failure, {symbol: values}), values.shape) != 0
    lengths = values * factor + offset
    steps = [int(np.gcd.reduce(lengths[~fails]))]
    # Where a strided map is enlarged to meet a finer one, some other lengths fit by chance.
    if isinstance(guard.condition, sympy.Eq) and guard.condition.has(FloorDiv):
        steps += [step for step in _STRIDES if np.count_nonzero(lengths % step == 0) > 1]
    fitting = (step for step in steps if step > 1 and not fails[lengths % step == 0].any())
    return next(((str(sizes.sources[symbol]), step) for step in fitting), None)
