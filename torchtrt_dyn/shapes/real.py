"""Floats that are computed from sizes, such as `n / 3`. Rounding one is done in integers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias, cast

import numpy as np

from . import float_errors as doubles
from .dim import Dim, Size, always_equal, at_most, bounds, choose, equal, less, maximum, minimum
from .evaluation import Values, evaluate, every_value
from .intervals import Interval

Operand: TypeAlias = "Real | Size | float"
Ratio: TypeAlias = tuple[Size, Size]  # The denominator is positive.

_MAX_DENOMINATOR = 10**6
_MAX_CORRECTIONS = 64


@dataclass(frozen=True, eq=False)
class Real:
    """`function(*operands)`, in the double precision that Python computes it in."""

    function: np.ufunc
    operands: tuple[Operand, ...]


@dataclass(frozen=True)
class Rounding:
    of_floats: np.ufunc
    of_ratio: Callable[[Size, Size], Size]


def _half_to_even(top: Size, bottom: Size) -> Size:
    up = (2 * top + bottom) // (2 * bottom)
    return up - equal((2 * top + bottom) % (2 * bottom), 0) * (up % 2)


FLOOR = Rounding(np.floor, operator.floordiv)
CEIL = Rounding(np.ceil, lambda top, bottom: -(-top // bottom))
TRUNC = Rounding(np.trunc, lambda top, bottom: (top + less(top, 0) * (bottom - 1)) // bottom)
ROUND = Rounding(np.rint, _half_to_even)


def rounded(value: Operand, rounding: Rounding) -> tuple[Size, bool] | None:
    """The integer, and whether it is Python's at every size. None if `value` is no fraction.

    Python's own rounding errors count: there, `int(90 * 0.7)` is 62.
    """
    ratio = _ratio(value)
    if ratio is None:
        return None
    result = rounding.of_ratio(*ratio)
    if _is_rounded_at_most_once(value):
        return result, True
    values = every_value(_sizes_in(value))
    if values is None:
        return _corrected_product(value, rounding, result)
    with np.errstate(all="ignore"):
        errors = rounding.of_floats(_in_python(value, values)) - evaluate(result, values)
    errors = np.nan_to_num(errors, posinf=0, neginf=0)  # Python raises there.
    if len(values) != 1:
        return _corrected_product(value, rounding, result) if errors.any() else (result, True)
    ((symbol, points),) = values.items()
    runs = list(_runs(points[errors != 0].tolist(), errors[errors != 0].astype(int).tolist()))
    if len(runs) > _MAX_CORRECTIONS:
        return _corrected_product(value, rounding, result)
    return result + sum(error * _is_in(Dim(symbol), run) for run, error in runs), True


def with_one_rounding(value: Real) -> Real:
    """One division of integers that float32 holds, if there is one. Else `25 * 0.6` is above 15."""
    ratio = None if _is_rounded_at_most_once(value) or not _is_rational(value) else _ratio(value)
    if ratio is None or any(abs(end) > 2**24 for n in ratio for end in bounds(n)):
        return value
    return Real(np.divide, ratio)


def _is_rational(value: Operand) -> bool:
    """Whether each constant in it is the fraction that `_ratio` takes it for."""
    if isinstance(value, float):
        top, bottom = _ratio(value) or (0, 1)
        return math.isclose(cast(int, top) / cast(int, bottom), value, rel_tol=1e-15)
    return not isinstance(value, Real) or all(map(_is_rational, value.operands))


def is_in_doubt(value: Operand, rounding: Rounding) -> Size:
    """Whether a fraction lies where the least error of a double would change how it rounds."""
    top, bottom = _ratio(value) or (0, 1)
    return equal((2 * top + bottom * (rounding is ROUND)) % (2 * bottom), 0) * (1 - equal(top, 0))


def divides_by_a_size(value: Operand) -> bool:
    if not isinstance(value, Real):
        return False
    is_own = value.function is np.divide and any(True for _ in _sizes_in(value.operands[1]))
    return is_own or any(map(divides_by_a_size, value.operands))


def reach_of(value: Operand, rounding: Rounding) -> Interval | None:
    """The least and the largest integer that `value` rounds to, where every size can be tried."""
    if (values := every_value(_sizes_in(value))) is None:
        return None
    with np.errstate(all="ignore"):
        found = np.asarray(rounding.of_floats(_in_python(value, values)))
    found = found[np.isfinite(found)]
    return Interval(int(found.min()), int(found.max())) if found.size else None


def _corrected_product(value: Operand, rounding: Rounding, result: Size) -> tuple[Size, bool]:
    """For a size times a constant or a quotient of sizes, whatever their ranges are."""
    if isinstance(value, Real) and value.function is np.multiply and rounding is not ROUND:
        for size, factor in (value.operands, value.operands[::-1]):
            is_below = rounding is not CEIL
            if isinstance(factor, float) and (n := _small_size(size, 0, 2**31)) is not None:
                if (beside := doubles.constant_falls_beside(n, factor, is_below)) is not None:
                    return result + (-beside if is_below else beside), True
            elif (a := _small_size(size)) is not None and _is_quotient(factor):
                p, q = _ratio(factor) or (0, 1)
                beside = doubles.falls_beside(a, p, q, is_below)
                return result + (-beside if is_below else beside), True
    return result, False


def _small_size(value: Operand, least: int = 1, limit: int = doubles.LIMIT) -> Size | None:
    if isinstance(value, float):
        value = int(value) if value.is_integer() else -1
    elif isinstance(value, Real):
        top, bottom = (_ratio(value) if _is_exact(value) else None) or (-1, 1)
        value = top if always_equal(bottom, 1) else -1
    return value if bounds(value).lower >= least and bounds(value).upper < limit else None


def _is_quotient(value: Operand, may_choose: bool = True) -> bool:
    """The lesser of two rounded quotients is the lesser quotient, rounded."""
    if isinstance(value, Real) and value.function in (np.minimum, np.maximum):
        return may_choose and all(_is_quotient(x, may_choose=False) for x in value.operands)
    is_division = isinstance(value, Real) and value.function is np.divide
    operands = value.operands if isinstance(value, Real) and is_division else [value]
    return all(_small_size(operand) is not None for operand in operands)


def _ratio(value: Operand) -> Ratio | None:
    if isinstance(value, float):
        if not math.isfinite(value) or abs(value) >= 2**31:
            return None
        return Fraction(value).limit_denominator(_MAX_DENOMINATOR).as_integer_ratio()
    if not isinstance(value, Real):
        return value, 1
    ratios = [ratio for ratio in map(_ratio, value.operands) if ratio]
    if len(ratios) < len(value.operands):
        return None
    (a, b), (c, d) = ratios[0], ratios[-1]
    match value.function.__name__:
        case "add":
            return a * d + c * b, b * d
        case "subtract":
            return a * d - c * b, b * d
        case "multiply":
            return a * c, b * d
        case "divide":
            sign = choose(less(c, 0), -1, 1)
            return sign * a * d, sign * b * c
        case "minimum":
            return minimum(a * d, c * b), b * d
        case "maximum":
            return maximum(a * d, c * b), b * d
        case "power" if isinstance(c, int) and always_equal(d, 1) and abs(c) <= 4:
            top, bottom = math.prod([a] * abs(c)), math.prod([b] * abs(c))
            return (top, bottom) if c >= 0 else _ratio(Real(np.divide, (bottom, top)))
    return None


def _is_exact(value: Operand) -> bool:
    if isinstance(value, float):
        return (value * 1024).is_integer()
    if not isinstance(value, Real):
        return True
    return value.function not in (np.divide, np.power) and all(map(_is_exact, value.operands))


def _is_rounded_at_most_once(value: Operand) -> bool:
    """One correctly rounded division never crosses an integer, nor a half."""
    is_division = isinstance(value, Real) and value.function is np.divide
    return all(map(_is_exact, value.operands if is_division else [value]))  # type: ignore[union-attr]


def _sizes_in(value: Operand) -> Iterator[Size]:
    if isinstance(value, Dim):
        yield value
    elif isinstance(value, Real):
        for operand in value.operands:
            yield from _sizes_in(operand)


def _in_python(value: Operand, values: Values) -> Any:
    if isinstance(value, Real):
        return value.function(*(_in_python(operand, values) for operand in value.operands))
    return value if isinstance(value, float) else np.asarray(evaluate(value, values), float)


def _runs(points: list[int], errors: list[int]) -> Iterator[tuple[range, int]]:
    """Evenly spaced points with the same error. A product's errors come in one run per binade."""
    first = 0
    while first < len(points):
        last = first
        step = points[first + 1] - points[first] if first + 1 < len(points) else 1
        while last + 1 < len(points) and (points[last + 1], errors[last + 1]) == (
            points[last] + step,
            errors[first],
        ):
            last += 1
        yield range(points[first], points[last] + 1, step), errors[first]
        first = last + 1


def _is_in(n: Dim, run: range) -> Size:
    return at_most(run[0], n) * at_most(n, run[-1]) * less((n - run[0]) % run.step, 1)
