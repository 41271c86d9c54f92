"""The range of an integer expression, from the ranges of its symbols.

PyTorch's own analysis gives the ranges of traced sizes. A converter asks far more often, and that
analysis then took a third of the conversion time, so these few rules work on Python's integers.
"""

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache, reduce
from itertools import product
from typing import NamedTuple, TypeAlias

import sympy
import torch

from .._compat import (
    FloorDiv,
    Max,
    Min,
    PythonMod,
    SymPyValueRangeAnalysis,
    ValueRanges,
    sympy_interp,
)


class Interval(NamedTuple):
    lower: int
    upper: int

    def is_within(self, other: "Interval") -> bool:
        return other.lower <= self.lower and self.upper <= other.upper


INT32 = Interval(-(2**31), 2**31 - 1)
INT64 = Interval(-(2**63), 2**63 - 1)


class Span(NamedTuple):
    min: int
    opt: int
    max: int


Profile: TypeAlias = dict[sympy.Symbol, Span]

# Those of the engines that are being built.
PROFILES: ContextVar[Sequence[Profile]] = ContextVar("profiles", default=())


def hull(spans: Sequence[Span]) -> Span:
    return Span(min(span.min for span in spans), spans[0].opt, max(span.max for span in spans))


@lru_cache(4096)  # Nested choices repeat their parts.
def interval_of(expr: sympy.Expr) -> Interval:
    if expr.is_Integer:
        return Interval(expr.p, expr.p)
    if expr.is_Symbol:
        known: Interval = expr.range
        return known
    operands = [expr.base] * int(expr.exp) if expr.is_Pow else expr.args
    return reduce(_RULES[expr.func], map(interval_of, operands))


def _at_corners(function: Callable[[int, int], int]) -> Callable[[Interval, Interval], Interval]:
    def rule(a: Interval, b: Interval) -> Interval:
        corners = [function(x, y) for x, y in product(a, b)]
        return Interval(min(corners), max(corners))

    return rule


def _quotient(a: Interval, b: Interval) -> Interval:
    divisors = [n for n in (*b, -1, 1) if n and b.lower <= n <= b.upper]
    corners = [x // y for x, y in product(a, divisors)] or INT64
    return Interval(min(corners), max(corners))


def _remainder(a: Interval, b: Interval) -> Interval:
    return Interval(min(b.lower + 1, 0), max(b.upper - 1, 0))


_RULES: dict[type, Callable[[Interval, Interval], Interval]] = {
    sympy.Add: _at_corners(operator.add),
    sympy.Mul: _at_corners(operator.mul),
    sympy.Pow: _at_corners(operator.mul),
    Min: _at_corners(min),
    Max: _at_corners(max),
    FloorDiv: _quotient,
    PythonMod: _remainder,
}


def traced_bounds(size: torch.SymInt) -> "ValueRanges[sympy.Expr]":
    """The range of a size that PyTorch traced, widened to what an engine may be given."""
    expr, env = size.node.expr, size.node.shape_env
    assert env is not None
    traced = {symbol: env.var_to_range[symbol] for symbol in expr.free_symbols}
    # Tracing assumes that a dynamic size is at least 2, but the profile then starts at 1.
    ranges = {s: ValueRanges(1, r.upper) if r.lower == 2 else r for s, r in traced.items()}
    for symbol in ranges:
        if spans := [profile[symbol] for profile in PROFILES.get() if symbol in profile]:
            ranges[symbol] = ValueRanges(*hull(spans)[::2])
    return ValueRanges.wrap(sympy_interp(SymPyValueRangeAnalysis, ranges, expr))


def traced_interval(size: object, limits: Interval) -> Interval:
    if not isinstance(size, torch.SymInt):
        return limits
    known = traced_bounds(size)
    lower = max(int(known.lower), limits.lower) if known.lower.is_Integer else limits.lower
    upper = min(int(known.upper), limits.upper) if known.upper.is_Integer else limits.upper
    return Interval(lower, upper)
