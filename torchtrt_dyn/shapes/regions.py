"""The part of an engine's profiles in which a condition holds."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import sympy

from .._compat import PythonMod
from .evaluation import evaluate_expression
from .input_sizes import NEVER_REACHED, InputSizes, Point
from .intervals import Profile, Span
from .judge import Finding, find

_MOST_RANGES = 32


def is_zero(size: sympy.Expr) -> sympy.Basic:
    """PyTorch's symbols are positive, so sympy would answer `size == 0` by itself."""
    return sympy.Eq(PythonMod(size, NEVER_REACHED), 0)


def differs(a: Any, b: Any) -> sympy.Basic:
    """For the judge, and unseen by sympy, which is slow and takes no size to be 0."""
    return sympy.Ne(a, b, evaluate=False)


def holds_at(condition: sympy.Basic, point: Any) -> bool:
    return bool(evaluate_expression(condition, {s: np.array(n) for s, n in point.items()}))


def find_in(
    sizes: InputSizes,
    conditions: Iterable[sympy.Basic],
    near: Point | None = None,
    floors: Mapping[sympy.Symbol, int] | None = None,
) -> Finding:
    """The size in a profile that meets `conditions`, nearest to `near` or to the opt size."""
    aim, conditions = sizes.point("opt") | dict(near or {}), list(conditions)

    def aimed(profile: Profile) -> Profile:
        lows = {s: max(span.min, (floors or {}).get(s, 0)) for s, span in profile.items()}
        return {s: Span(lows[s], aim[s], span.max) for s, span in profile.items()}

    findings = [find(conditions, aimed(profile)) for profile in sizes.profiles]
    points = [found.point for found in findings if found.point is not None]
    point = min(points, key=lambda p: sum(abs(n - aim[s]) for s, n in p.items()), default=None)
    return Finding(point, all(found.is_never for found in findings))


def whole_point(
    sizes: InputSizes, region: sympy.Basic, near: Point | None = None, at_least: int = 0
) -> dict[sympy.Symbol, int] | None:
    """As `find_in`, in every symbol, and with no length below `at_least` that it can do without."""
    conditions = [region, *(differs(symbol, -1) for symbol in sizes.spans)]
    point, floors = find_in(sizes, conditions, near).point, dict[sympy.Symbol, int]()
    for floor in range(1, at_least + 1):
        for symbol in sizes.spans if point else ():
            if found := find_in(sizes, conditions, near, floors | {symbol: floor}).point:
                point, floors[symbol] = found, floor
    return point


def least_in(region: sympy.Basic, sizes: InputSizes, margin: int = 0) -> dict[sympy.Symbol, int]:
    """Its size nearest to `margin` above the least, with no length of 0 that it can do without."""
    near = {symbol: span.min + margin for symbol, span in sizes.spans.items()}
    return whole_point(sizes, region, near, at_least=1) or sizes.point("opt")


class _NoRanges(Exception):
    """They are too many, or unknown."""


def in_short(region: sympy.Basic, sizes: InputSizes) -> sympy.Basic:
    """As ranges, where a few make it up. Both sympy and the builder are slow on long formulas."""
    box = {s: span._replace(opt=span.min) for s, span in sizes.spans.items()}
    with suppress(_NoRanges):
        return min(region, _as_ranges(region, box, iter(range(_MOST_RANGES))), key=sympy.count_ops)
    return region


def _as_ranges(region: sympy.Basic, box: Profile, cuts: Iterator[int]) -> sympy.Basic:
    """Cut `box` at the first size whose answer is not that of its least corner."""
    is_inside = holds_at(region, {symbol: span.min for symbol, span in box.items()})
    other = find([sympy.Not(region) if is_inside else region], box)
    if other.is_never:
        return sympy.true if is_inside else sympy.false
    if other.point is None or next(cuts, None) is None:
        raise _NoRanges
    symbol, cut = next((s, n) for s, n in other.point.items() if n > box[s].min)
    below = _as_ranges(region, box | {symbol: box[symbol]._replace(max=cut - 1)}, cuts)
    above = _as_ranges(region, box | {symbol: Span(cut, cut, box[symbol].max)}, cuts)
    is_above = ~is_zero(symbol) if cut == 1 else symbol >= cut
    if below == sympy.true or above == sympy.true:
        return (~is_above | above) if below == sympy.true else (is_above | below)
    return below if below == above else (~is_above & below) | (is_above & above)


class Region:
    def __init__(self, condition: sympy.Basic, sizes: InputSizes) -> None:
        self.condition, self._sizes = condition, sizes
        self.agree = cache(self._agree)

    def _agree(self, a: sympy.Basic, b: sympy.Basic) -> bool:
        """Whether two formulas are known to have one value at every size of the region."""
        if a == b or not a.free_symbols | b.free_symbols <= self._sizes.spans.keys():
            return bool(a == b)
        found = find_in(self._sizes, [self.condition, differs(a, b)])
        if found.is_never or found.point is not None:
            return found.is_never
        # Each factor of a product may be decided, where the whole has too many sizes.
        is_alike = a.func is b.func and len(a.args) == len(b.args) and bool(a.args)
        return is_alike and all(map(self.agree, a.args, b.args))
