"""The value of an expression at many sizes at once."""

from collections.abc import Iterable, Mapping
from functools import lru_cache, reduce
from math import prod
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import sympy

from .._compat import Where, int_oo
from .dim import Size, expression

Values: TypeAlias = Mapping[sympy.Symbol, npt.NDArray[np.int64]]

MAX_POINTS = 2**22

# By the name of the class, which is sympy's or PyTorch's.
FUNCTIONS: dict[str, Any] = {
    name: function
    for names, function in {
        "Add": np.add,
        "Mul": np.multiply,
        "Pow PowByNatural FloatPow": np.power,
        "FloorDiv CleanDiv": np.floor_divide,
        "IntTrueDiv FloatTrueDiv": np.true_divide,
        "Mod PythonMod": np.mod,
        "Min": np.minimum,
        "Max": np.maximum,
        "ToFloat Identity": np.positive,
        "FloorToInt floor": np.floor,
        "CeilToInt ceiling": np.ceil,
        "TruncToInt": np.trunc,
        "RoundToInt": np.rint,
        "OpaqueUnaryFn_sqrt": np.sqrt,
        "Equality": np.equal,
        "Unequality": np.not_equal,
        "StrictLessThan": np.less,
        "LessThan": np.less_equal,
        "StrictGreaterThan": np.greater,
        "GreaterThan": np.greater_equal,
        "And": np.logical_and,
        "Or": np.logical_or,
        "Not": np.logical_not,
    }.items()
    for name in names.split()
}


def every_value(sizes: Iterable[Size]) -> Values | None:
    """A grid over the ranges of all that `sizes` depend on, or None if that is too large."""
    unknowns = {symbol for size in sizes for symbol in expression(size).free_symbols}
    return grid({symbol: symbol.range for symbol in unknowns})


def grid(ends: Mapping[sympy.Symbol, tuple[int, int]]) -> Values | None:
    if any(abs(end) == int_oo for pair in ends.values() for end in pair):
        return None
    if prod(int(high - low + 1) for low, high in ends.values()) > MAX_POINTS:
        return None
    axes = (np.arange(int(low), int(high + 1)) for low, high in ends.values())
    return dict(zip(ends, np.meshgrid(*axes, sparse=True), strict=True))


def evaluate(size: Size, values: Values) -> Any:
    return evaluate_expression(expression(size), values)


@np.errstate(all="ignore")
def evaluate_expression(expr: sympy.Basic, values: Values) -> Any:
    # A long expression repeats its parts many times. Few are kept, because each is a whole grid.
    @lru_cache(maxsize=16)
    def value(expr: sympy.Basic) -> Any:
        if isinstance(expr, Where):
            return np.where(*map(operand, expr.args))
        if (function := FUNCTIONS.get(type(expr).__name__)) is None or has_fraction(expr):
            symbols = list(expr.free_symbols)
            one_by_one = np.vectorize(lambda *point: expr.subs(zip(symbols, point, strict=True)))
            return one_by_one(*(values[symbol] for symbol in symbols)).astype(float)
        operands = list(map(operand, expr.args))
        return function(*operands) if function.nin == 1 else reduce(function, operands)

    def operand(expr: sympy.Basic) -> Any:
        if expr.is_Symbol:
            return values[expr]
        if expr in (sympy.true, sympy.false):
            return bool(expr)
        if expr.is_Number:
            return int(expr) if expr.is_Integer and abs(expr) < 2**63 else float(expr)
        return value(expr)

    try:
        return operand(expr)
    finally:
        value.cache_clear()


def has_fraction(expr: sympy.Basic) -> bool:
    """Whether a product divides by a size, which NumPy would do with rounding."""
    return any(factor.is_Pow and factor.exp.is_negative for factor in sympy.Mul.make_args(expr))


def surely_varies(size: Size) -> bool:
    """Only with one unknown: two may stand for the same size, and then cancel out."""
    values = every_value([size]) if len(expression(size).free_symbols) == 1 else None
    return values is not None and bool(np.ptp(evaluate(size, values)))
