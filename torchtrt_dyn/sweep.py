"""Deciding a question about sizes by trying every value, where intervals are too coarse."""

from collections.abc import Iterable, Mapping
from functools import reduce
from math import prod
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import sympy

from ._compat import FloorDiv, Max, Min, PythonMod, int_oo
from .dim import Size, bounds, expression

Values: TypeAlias = Mapping[sympy.Symbol, npt.NDArray[np.int64]]

MAX_POINTS = 2**22

_FUNCTIONS: dict[Any, Any] = {
    sympy.Add: np.add,
    sympy.Mul: np.multiply,
    sympy.Pow: np.power,
    FloorDiv: np.floor_divide,
    PythonMod: np.mod,
    Min: np.minimum,
    Max: np.maximum,
}


def every_value(sizes: Iterable[Size]) -> Values | None:
    """A grid over the ranges of all that `sizes` depend on, or None if that is too large."""
    unknowns = list({symbol for size in sizes for symbol in expression(size).free_symbols})
    ends = [(symbol.range.lower, symbol.range.upper + 1) for symbol in unknowns]
    if any(abs(end) == int_oo for pair in ends for end in pair):
        return None
    if prod(int(stop - start) for start, stop in ends) > MAX_POINTS:
        return None
    axes = (np.arange(int(start), int(stop)) for start, stop in ends)
    return dict(zip(unknowns, np.meshgrid(*axes, sparse=True), strict=True))


def evaluate(size: Size, values: Values) -> Any:
    def visit(expr: sympy.Expr) -> Any:
        if expr.is_Atom:
            return values[expr] if expr.is_Symbol else int(expr)
        return reduce(_FUNCTIONS[expr.func], map(visit, expr.args))

    with np.errstate(divide="ignore"):
        return visit(expression(size))


def always_holds(condition: Size) -> bool:
    """False also where it cannot be decided."""
    if bounds(condition).lower >= 1:
        return True
    values = every_value([condition])
    return values is not None and bool(np.all(evaluate(condition, values)))


def surely_varies(size: Size) -> bool:
    """Only with one unknown: two may stand for the same size, and then cancel out."""
    values = every_value([size]) if len(expression(size).free_symbols) == 1 else None
    return values is not None and bool(np.ptp(evaluate(size, values)))
