"""One side of a branch. It also runs when it is not taken, and must do no harm then.

So its writes and its checks count only if it is taken, its indices are 0 otherwise, and each size
that depends on values is clamped to those that it takes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
import torch
from torch import Tensor

from ..._compat import Max, Min, PythonReferenceAnalysis, int_oo, sympy_interp
from ...graph.nodes import expression_of
from ...shapes.data_dependent import is_unbacked

Symbols = dict[sympy.Symbol, torch.SymInt]
Bound = tuple[sympy.Symbol, Any, Any]


@dataclass(frozen=True)
class Side:
    taken: Tensor | None = None  # None outside every branch.
    answers: Mapping[sympy.Basic, bool] = field(default_factory=dict)
    bounds: Mapping[sympy.Symbol, tuple[Any, Any]] = field(default_factory=dict)
    memories: set[int] = field(default_factory=set)  # Those that it has allocated.

    def entering(self, question: torch.SymBool, holds: Tensor, answer: bool) -> "Side":
        condition = question.node.expr
        taken = holds if answer else ~holds
        side = Side(
            taken if self.taken is None else self.taken & taken,
            {**self.answers, condition: answer, ~condition: not answer},
            self.bounds,
        )
        return side.within(bound_in(condition if answer else ~condition, question.node.shape_env))

    def within(self, bound: Bound | None) -> "Side":
        if bound is None:
            return self
        symbol, low, high = bound
        before = self.bounds.get(symbol, (-int_oo, int_oo))
        low, high = max(low, before[0]), min(high, before[1])
        return replace(self, bounds={**self.bounds, symbol: (low, max(low, high))})

    def clamped(self, expr: sympy.Basic) -> Any:
        return expr.xreplace({s: _clamp(s, *ends) for s, ends in self.bounds.items()})

    def unclamped(self, expr: sympy.Basic) -> Any:
        """The same, where it is taken."""
        return expr.xreplace({_clamp(s, *ends): s for s, ends in self.bounds.items()})

    def fitted(self, value: Any, symbols: Symbols) -> Any:
        if isinstance(value, Tensor):
            return resized(value, [self.fitted(n, symbols) for n in value.shape])
        if isinstance(value, slice):
            return slice(*(self.fitted(n, symbols) for n in (value.start, value.stop, value.step)))
        if isinstance(value, torch.Size):
            return torch.Size([self.fitted(n, symbols) for n in value])
        if not isinstance(value, torch.SymInt):
            return value
        return size_of(self.clamped(value.node.expr), value, symbols)

    def require(self, holds: Tensor, message: str) -> None:
        holds = holds.reshape(()).bool()
        torch.ops.aten._assert_async.msg(
            holds if self.taken is None else holds | ~self.taken, message
        )


def _clamp(symbol: sympy.Symbol, low: Any, high: Any) -> Any:
    clamped = symbol if low == -int_oo else Max(symbol, low)
    return clamped if high == int_oo else Min(clamped, high)


def size_of(expr: sympy.Expr, usual: Any, symbols: Symbols) -> Any:
    """`expr` as a traced size, or `usual` if it is that or cannot be traced."""
    if expr == expression_of(usual) or not expr.free_symbols <= symbols.keys():
        return usual
    return sympy_interp(PythonReferenceAnalysis, symbols, expr)


def bound_in(condition: Any, env: Any) -> Bound | None:
    """What `condition` says of its one size, if that is a least or a largest value."""
    if not isinstance(condition, sympy.Rel) or len(condition.free_symbols) != 1:
        return None
    (symbol,) = condition.free_symbols
    if not (is_unbacked(symbol) and symbol.is_integer):
        return None
    # An earlier clamp changes nothing where its side is taken.
    gap = (condition.lhs - condition.rhs).replace(
        lambda x: (
            isinstance(x, Max | Min) and len(x.args) == 2 and any(n.is_Integer for n in x.args)
        ),
        lambda x: next(n for n in x.args if not n.is_Integer),
    )
    if not (gap.is_polynomial(symbol) and (slope := gap.diff(symbol)).is_Integer and slope):
        return None
    root, known = -gap.subs(symbol, 0) / slope, env.var_to_range[symbol]
    near = range(int(sympy.floor(root)) - 1, int(sympy.floor(root)) + 2)
    fits = [n for n in near if n >= known.lower and condition.func(gap.subs(symbol, n), 0)]
    if isinstance(condition, sympy.Ne):
        return (symbol, fits[0], int_oo) if root == known.lower else None
    if not fits:
        return None
    is_equal = isinstance(condition, sympy.Eq)
    is_least = fits[-1] == near[-1] and not is_equal
    return symbol, fits[0] if is_least or is_equal else -int_oo, int_oo if is_least else fits[-1]


def resized(x: Tensor, shape: Any) -> Tensor:
    """Cropped, or filled up with zeros. No length is compared with another."""
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        if expression_of(old) != expression_of(new):
            longer = torch.constant_pad_nd(x, [0, 0] * (x.ndim - 1 - axis) + [0, 1])
            x = longer.index_select(axis, torch.arange(new, device=x.device) % (old + 1))
    return x
