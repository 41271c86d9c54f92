"""Whether a condition on sizes holds over their ranges: always, never, or it is unknown.

The ranges are halved until bounds decide each part, and what is left is tried size by size. The
work has a fixed limit. Past it the answer is unknown, and a caller must allow for both.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
import sympy

from .boxes import Boxes
from .dim import Size, bounds, expression
from .evaluation import MAX_POINTS, Values, evaluate_expression
from .intervals import Profile, Span

_FEW_POINTS, _MOST_BOXES = 2**16, 2**12

_Spans = tuple[tuple[sympy.Symbol, Span], ...]


class Finding(NamedTuple):
    point: dict[sympy.Symbol, int] | None  # A size at which the conditions hold.
    is_never: bool = False  # With no point and no proof of this, it is unknown.


def find(conditions: Iterable[sympy.Basic], profile: Profile, only_proves: bool = False) -> Finding:
    """The size nearest to the opt size that meets all `conditions`, in their symbols alone."""
    point: dict[sympy.Symbol, int] | None = {}
    for symbols, group in _independent(conditions):
        spans = tuple((symbol, profile[symbol]) for symbol in sorted(symbols, key=str))
        if (found := _find(tuple(group), spans, only_proves)).is_never:
            return found
        point = None if point is None or found.point is None else point | found.point
    return Finding(point)


def judge(condition: sympy.Basic, profile: Profile) -> bool | None:
    """True for always, False for never, and None if it varies or is unknown."""
    if always(condition, profile):
        return True
    return False if always(sympy.Not(condition), profile) else None


def always(condition: sympy.Basic, profile: Profile) -> bool:
    return find([sympy.Not(condition)], profile, only_proves=True).is_never


def always_holds(condition: Size) -> bool:
    """For a converter's sizes, whose symbols know their ranges."""
    if bounds(condition).lower >= 1:
        return True
    expr = expression(condition)
    profile = {s: Span(s.range.lower, s.range.lower, s.range.upper) for s in expr.free_symbols}
    is_bounded = all(span.max - span.min < 2**62 for span in profile.values())
    return is_bounded and always(sympy.Ne(expr, 0, evaluate=False), profile)


def extremes(expr: sympy.Expr, profile: Profile) -> tuple[float, float]:
    """Its least and its largest value. Past the limit on work, bounds on those."""
    if not expr.free_symbols:
        return float(expr), float(expr)
    boxes = Boxes.of({symbol: profile[symbol] for symbol in expr.free_symbols})
    low, high = np.inf, -np.inf
    while boxes.volume > _FEW_POINTS and len(boxes) <= _MOST_BOXES:
        seen = evaluate_expression(expr, boxes.at(np.concatenate([boxes.starts, boxes.ends])))
        low, high = min(low, np.min(seen)), max(high, np.max(seen))
        least, most = boxes.bounds(expr)
        boxes = boxes[(least < low) | (most > high)].halved()
    if len(boxes):
        is_few = boxes.volume <= MAX_POINTS
        rest = evaluate_expression(expr, boxes.every_point()) if is_few else boxes.bounds(expr)
        low, high = min(low, np.min(rest)), max(high, np.max(rest))
    return float(low), float(high)


def _independent(conditions: Iterable[sympy.Basic]) -> Iterator[tuple[set[Any], list[Any]]]:
    """Groups that have no symbol in common."""
    groups: list[tuple[set[Any], list[Any]]] = []
    for part in (part for condition in conditions for part in sympy.And.make_args(condition)):
        symbols, parts = set(part.free_symbols), [part]
        for group in [group for group in groups if group[0] & symbols]:
            groups.remove(group)
            symbols, parts = symbols | group[0], group[1] + parts
        groups.append((symbols, parts))
    yield from sorted(groups, key=lambda group: len(group[0]))


@lru_cache(2**13)
def _find(conditions: Sequence[sympy.Basic], spans: _Spans, only_proves: bool) -> Finding:
    if not spans:
        return Finding({}) if _hold(conditions, {}) else Finding(None, True)
    if any(span.min > span.max for _, span in spans):
        return Finding(None, True)
    boxes, nearest, is_whole = Boxes.of(dict(spans)), _Nearest(conditions, spans), True
    while boxes.volume > (_FEW_POINTS if len(boxes) <= _MOST_BOXES else MAX_POINTS):
        if len(boxes) > _MOST_BOXES:
            if only_proves:
                return Finding(None)
            inside = np.random.default_rng(0).integers(boxes.starts, boxes.ends + 1)
            nearest.consider(boxes.at(inside))
            boxes, is_whole = boxes[nearest.distances(boxes).argsort()[: _MOST_BOXES // 2]], False
        for condition in conditions:
            boxes = boxes[boxes.bounds(condition)[1] > 0]
        nearest.consider(boxes.at(nearest.points(boxes)))
        if only_proves and nearest.point:
            return Finding(nearest.point)
        boxes = boxes[nearest.distances(boxes) < nearest.distance].halved()
    nearest.consider(boxes.every_point())
    return Finding(nearest.point, is_whole and nearest.point is None)


def _hold(conditions: Iterable[sympy.Basic], values: Values) -> Any:
    return reduce(np.logical_and, (evaluate_expression(c, values) for c in conditions), np.True_)


class _Nearest:
    """Of the sizes that it has been shown, the nearest one that meets the conditions."""

    def __init__(self, conditions: Sequence[sympy.Basic], spans: _Spans) -> None:
        self._conditions, self._opt = conditions, np.array([span.opt for _, span in spans])
        self.point: dict[sympy.Symbol, int] | None = None
        self.distance = np.inf

    def points(self, boxes: Boxes) -> Any:
        return np.clip(self._opt, boxes.starts, boxes.ends)

    def distances(self, boxes: Boxes) -> Any:
        return np.abs(self.points(boxes) - self._opt).sum(1)

    def consider(self, values: Values) -> None:
        if not all(column.size for column in values.values()):
            return
        if not np.any(holds := _hold(self._conditions, values)):
            return
        away = sum(abs(n - opt) for n, opt in zip(values.values(), self._opt, strict=True))
        away = np.where(holds, away, np.inf)
        if away[place := np.unravel_index(away.argmin(), away.shape)] < self.distance:
            self.distance = away[place]
            self.point = {s: int(np.broadcast_to(n, away.shape)[place]) for s, n in values.items()}
