"""Boxes of sizes, and bounds on an expression in each of them. NumPy bounds all boxes at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np
import sympy

from .._compat import Where
from .evaluation import FUNCTIONS, Values, has_fraction
from .intervals import Profile

Bounds = tuple[Any, Any]  # The least and the largest value in each box. A condition is 0 or 1.

_EXACT = 2.0**53  # Up to here float64 holds every integer.
_ON_BITS: dict[Any, Any] = {np.logical_and: np.minimum, np.logical_or: np.maximum}
_INCREASING: set[Any] = {np.add, np.minimum, np.maximum, np.positive, np.sqrt}
_INCREASING |= {np.floor, np.ceil, np.trunc, np.rint}


@dataclass(frozen=True)
class Boxes:
    """They have one shape, but for what lies past the end of a range."""

    symbols: list[sympy.Symbol]
    starts: Any  # A row for each box, and a column for each symbol.
    widths: Any
    limits: Any

    @classmethod
    def of(cls, profile: Profile) -> "Boxes":
        low, _, high = np.array(list(profile.values()), np.int64).reshape(-1, 3).T
        return cls(list(profile), low[None], high - low + 1, high)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: Any) -> "Boxes":
        return replace(self, starts=self.starts[chosen])

    @property
    def ends(self) -> Any:
        return np.minimum(self.starts + self.widths - 1, self.limits)

    @property
    def volume(self) -> int:
        return len(self) * prod(self.widths.tolist())

    def halved(self) -> "Boxes":
        step = np.zeros_like(self.widths)
        axis = self.widths.argmax()
        step[axis] = (self.widths[axis] + 1) // 2
        starts = np.concatenate([self.starts, self.starts + step])
        widths = np.where(step, step, self.widths)
        return replace(self, starts=starts[(starts <= self.limits).all(1)], widths=widths)

    def at(self, points: Any) -> Values:
        return dict(zip(self.symbols, points.T, strict=True))

    def every_point(self) -> Values:
        steps = np.meshgrid(*map(np.arange, self.widths), sparse=True, indexing="ij")
        columns = zip(self.symbols, self.starts.T, steps, self.limits, strict=True)
        return {s: np.minimum(np.add.outer(at, step), end) for s, at, step, end in columns}

    @np.errstate(all="ignore")
    def bounds(self, expr: sympy.Basic) -> Bounds:
        low, high = self.at(self.starts.astype(float)), self.at(self.ends.astype(float))

        @cache
        def bound(expr: Any) -> Bounds:
            if expr.is_Symbol:
                return low[expr], high[expr]
            if not expr.args:
                return (np.float64(bool(expr) if expr.is_Boolean else expr),) * 2
            least, most = _bounded(expr, list(map(bound, expr.args)))
            return np.fmax(least, -np.inf), np.fmin(most, np.inf)  # NaN bounds nothing.

        least, most, _ = np.broadcast_arrays(*bound(expr), self.starts[:, 0])
        return least, most


def _bounded(expr: Any, operands: list[Bounds]) -> Bounds:
    function: Any = None if has_fraction(expr) else FUNCTIONS.get(type(expr).__name__)
    function = _ON_BITS.get(function, function)
    if isinstance(expr, Where):
        (is_sure, may_hold), a, b = operands
        least = np.minimum(np.where(may_hold, a[0], b[0]), np.where(is_sure, a[0], b[0]))
        return least, np.maximum(np.where(may_hold, a[1], b[1]), np.where(is_sure, a[1], b[1]))
    if function in _INCREASING:
        least, most = (
            function(*ends) if function.nin == 1 else reduce(function, ends)
            for ends in zip(*operands, strict=True)
        )
        return least, most
    if function is np.logical_not:
        return 1 - operands[0][1], 1 - operands[0][0]
    if function is np.power and expr.args[1].is_Integer and expr.args[1] > 0:
        return reduce(_product, operands[:1] * int(expr.args[1]))
    if function is np.multiply:
        return reduce(_product, operands)
    if function in (np.floor_divide, np.true_divide):
        return _quotient(function, *operands)
    if function is np.mod:
        return _remainder(*operands)
    if function in (np.equal, np.not_equal):
        (a, b), (c, d) = operands
        is_sure, may_hold = 1.0 * ((a == d) & (b == c)), 1.0 * ((a <= d) & (c <= b))
        return (is_sure, may_hold) if function is np.equal else (1 - may_hold, 1 - is_sure)
    if expr.is_Relational:
        return _at_corners(lambda a, b: 1.0 * function(a, b), *operands)
    return (0.0, 1.0) if expr.is_Boolean else (-np.inf, np.inf)


def _at_corners(function: Callable[[Any, Any], Any], a: Bounds, b: Bounds) -> Bounds:
    corners = [function(x, y) for x, y in product(a, b)]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _product(a: Bounds, b: Bounds) -> Bounds:
    least, most = _at_corners(np.multiply, a, b)
    least = np.where(least < -_EXACT, -np.inf, np.minimum(least, _EXACT))
    return least, np.where(most > _EXACT, np.inf, np.maximum(most, -_EXACT))


def _quotient(divide: Any, a: Bounds, b: Bounds) -> Bounds:
    least, most = _at_corners(divide, a, b)
    has_zero = (b[0] <= 0) & (b[1] >= 0)
    return np.where(has_zero, -np.inf, least), np.where(has_zero, np.inf, most)


def _remainder(a: Bounds, b: Bounds) -> Bounds:
    never_wraps = (b[0] == b[1]) & (b[0] > 0) & (a[0] // b[0] == a[1] // b[0])
    least = np.where(never_wraps, a[0] % b[0], np.minimum(b[0] + 1, 0))
    return least, np.where(never_wraps, a[1] % b[0], np.maximum(b[1] - 1, 0))
