"""The size algebra: Python's integer arithmetic, on sizes that are known only at run time."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NoReturn, TypeAlias

import sympy

from .._compat import FloorDiv, Max, Min, PythonMod
from .intervals import Interval, interval_of


class Unknown(sympy.Dummy):  # type: ignore[misc]
    """An integer that the engine reads at run time, and the range that it lies in."""

    range: Interval


def _divides(b: sympy.Expr, a: sympy.Expr) -> bool:
    """Whether `a / b` has no fraction in it."""
    if b.is_Integer:
        if b.p == 0:
            raise ZeroDivisionError(f"the size {a} is divided by zero")
        return all(term.as_coeff_Mul()[0].p % b.p == 0 for term in sympy.Add.make_args(a))
    return bool(sympy.denom(a / b) == 1 and (a / b).is_integer)


def _floor_divide(a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
    # Unevaluated, because PyTorch's own rewriting rules assume positive operands.
    return a / b if _divides(b, a) else FloorDiv(a, b, evaluate=False)


def _modulo(a: sympy.Expr, b: sympy.Expr) -> sympy.Expr:
    return sympy.S.Zero if _divides(b, a) else PythonMod(a, b, evaluate=False)


def _operator(
    combine: Callable[[sympy.Expr, sympy.Expr], sympy.Expr], reflected: bool = False
) -> Callable[[Dim, Size], Size]:
    def method(self: Dim, other: Size) -> Size:
        if not isinstance(other, int | Dim):
            return NotImplemented
        a, b = self.expr, expression(other)
        return _size(combine(b, a) if reflected else combine(a, b))

    return method


class Dim:
    """A size that is known only at run time. It has no truth value and cannot be compared."""

    def __init__(self, expr: sympy.Expr) -> None:
        self.expr = expr

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, reflected=True)
    __floordiv__, __rfloordiv__ = _operator(_floor_divide), _operator(_floor_divide, reflected=True)
    __mod__, __rmod__ = _operator(_modulo), _operator(_modulo, reflected=True)

    def __neg__(self) -> Size:
        return _size(-self.expr)

    def __pos__(self) -> Size:
        return self

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            f"{self} is known only at run time, so Python cannot compare it or branch on it; "
            "use minimum(), maximum() or always_equal()"
        )

    __bool__ = __index__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __repr__(self) -> str:
        names = {symbol: sympy.Symbol(symbol.name) for symbol in self.expr.free_symbols}
        with sympy.evaluate(False):
            return str(self.expr.xreplace(names))


Size: TypeAlias = int | Dim


def _size(expr: sympy.Expr) -> Size:
    return int(expr) if expr.is_Integer else Dim(expr)


def expression(size: Size) -> sympy.Expr:
    return size.expr if isinstance(size, Dim) else sympy.Integer(size)


def unknown(name: str, within: Interval) -> Dim:
    symbol = Unknown(name, integer=True)
    symbol.range = within
    return Dim(symbol)


def bounds(size: Size) -> Interval:
    """A range that holds every value that `size` can take."""
    return interval_of(size.expr) if isinstance(size, Dim) else Interval(size, size)


def always_equal(a: Size, b: Size) -> bool:
    """Whether two sizes are the same expression. False does not mean that they always differ."""
    if isinstance(a, Dim) and isinstance(b, Dim):
        return bool(a.expr == b.expr)
    return not isinstance(a, Dim) and not isinstance(b, Dim) and a == b


def minimum(a: Size, b: Size) -> Size:
    """The smaller size. It costs no layer where the ranges decide."""
    ordered = _ordered(a, b)
    return ordered[0] if ordered else Dim(Min(expression(a), expression(b), evaluate=False))


def maximum(a: Size, b: Size) -> Size:
    """The larger size. It costs no layer where the ranges decide."""
    ordered = _ordered(a, b)
    return ordered[1] if ordered else Dim(Max(expression(a), expression(b), evaluate=False))


def _ordered(a: Size, b: Size) -> tuple[Size, Size] | None:
    gap = _gap(a, b)
    if gap.lower >= 0:
        return a, b
    return (b, a) if gap.upper <= 0 else None


def _gap(a: Size, b: Size) -> Interval:
    """The range of `b - a`. Sympy is slow, so it subtracts only where terms can cancel."""
    if isinstance(a, Dim) and isinstance(b, Dim):
        return bounds(b - a)
    return Interval(bounds(b).lower - bounds(a).upper, bounds(b).upper - bounds(a).lower)


def clamp(size: Size, low: Size, high: Size) -> Size:
    return minimum(maximum(size, low), high)


def ceil_divide(a: Size, b: Size) -> Size:
    """`math.ceil(a / b)` for a positive `b`."""
    return (a + b - 1) // b


# A condition is a size that is 1 where it holds and 0 elsewhere, so `*` is "and".


def less(a: Size, b: Size) -> Size:
    return 1 if _gap(a, b).lower > 0 else clamp(b - a, 0, 1)


def at_most(a: Size, b: Size) -> Size:
    return 1 if _gap(a, b).lower >= 0 else less(a, b + 1)


def equal(a: Size, b: Size) -> Size:
    return at_most(a, b) * at_most(b, a)


def choose(condition: Size, then: Size, otherwise: Size) -> Size:
    return otherwise + condition * (then - otherwise)


def bit_length(n: Size) -> Size:
    """`n.bit_length()` for a length, which fits into 31 bits."""
    return sum(at_most(2**bit, n) for bit in range(min(bounds(n).upper.bit_length(), 31)))
