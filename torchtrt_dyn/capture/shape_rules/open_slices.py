"""Shape inference for a slice whose bounds are clamped in only a part of the declared range."""

import sys
from functools import cache
from itertools import product
from typing import Any

import sympy
import torch

from ..._compat import Max, rewrite_size
from ...graph.nodes import expression_of


def slice_(
    stock: Any,
    mode: Any,
    op: Any,
    x: torch.Tensor,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Any:
    """PyTorch takes `x[-20:]` to be as long as in the example, and then rejects a range from 12.

    Where a size has no declared end, its inference mostly stays: static sizes are worth more there.
    """
    n = x.shape[dim] if x.ndim else 0
    first, stop = 0 if start is None else start, n if end is None else end
    if not (x.ndim and isinstance(step, int) and step > 0 and _changes_form(n, first, stop)):
        return stock(mode, op, x, dim, start, end, step)
    shape, strides = list(x.shape), list(x.stride())
    offset = x.storage_offset() + _clamped(first, n) * strides[dim]
    shape[dim] = (_span(first, stop, n) + step - 1) // step
    strides[dim] *= step
    return x.as_strided(shape, strides, offset)


def _span(first: Any, stop: Any, n: Any) -> Any:
    """With no needless clamp: each mention of `n` would double the formula at every slice."""
    start = first if isinstance(first, int) and first >= 0 else _clamped(first, n)
    end = n + stop if isinstance(stop, int) and stop < 0 else _clamped(stop, n)
    return _at_least_zero(end - start)


def _at_least_zero(size: Any) -> Any:
    """`max(max(n, 0) - 1, 0)` is `max(n - 1, 0)`. Each level of nesting would double the time."""
    offset, rest = expression_of(size).as_coeff_Add()
    if offset <= 0 and isinstance(rest, Max) and len(rest.args) == 2 and rest.args[0] == 0:
        result = torch.sym_max(size, 0)
        rewrite_size(result, Max(0, rest.args[1] + offset))
        return result
    return torch.sym_max(size, 0)


def _changes_form(*sizes: Any) -> bool:
    """Whether PyTorch's choice of branches for the example is wrong elsewhere in the range."""
    symbolic = [size.node for size in sizes if isinstance(size, torch.SymInt)]
    if not symbolic:
        return False
    env: Any = symbolic[0].shape_env
    exprs = [expression_of(size) for size in sizes]
    ranges = {symbol: env.var_to_range[symbol] for expr in exprs for symbol in expr.free_symbols}
    if not ranges.keys() <= env.backed_var_to_val.keys():
        return False

    @cache
    def branches(point: tuple[int, ...]) -> list[bool] | None:
        values = dict(zip(ranges, map(sympy.Integer, point), strict=True))
        try:
            return _branches(*(int(expr.xreplace(values)) for expr in exprs))
        except ZeroDivisionError:  # Eager raises there, which says nothing about the rest.
            return None

    ends = [[end for end in (r.lower, r.upper) if end.is_Integer] for r in ranges.values()]
    if all(pair[1:] for pair in ends):
        one, *others = map(branches, product(*ends))
        if any(other != one for other in others):
            return True
    # PyTorch takes any size to reach 2, with no guard. Only torch.compile traces again for a 1.
    example = tuple(env.backed_var_to_val[symbol] for symbol in ranges)
    corners = product(*({*pair, n} for pair, n in zip(ends, example, strict=True)))
    return torch.compiler.is_exporting() and any(
        branches(corner) == branches(example) != branches(below)
        for corner in corners
        if 2 in corner
        for below in product(*((1, 2) if n == 2 else (n,) for n in corner))
    )


def _branches(n: int, first: int, stop: int) -> list[bool]:
    is_reversed = _clamped(stop, n) < _clamped(first, n)
    return [is_reversed, *(test for i in (first, stop) for test in (i < -n, i < 0, i > n))]


def _clamped(index: Any, n: Any) -> Any:
    if expression_of(index) in (expression_of(n), sys.maxsize):
        return n
    if isinstance(index, int):
        return torch.sym_max(index + n, 0) if index < 0 else index and torch.sym_min(index, n)
    is_negative = torch.sym_min(torch.sym_max(-index, 0), 1)
    return torch.sym_min(torch.sym_max(index + is_negative * n, 0), n)
