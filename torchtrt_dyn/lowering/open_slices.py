"""Shape inference for a slice whose bounds are clamped in only a part of the declared range."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sympy
import torch

from .._compat import FAKE_KERNELS, int_oo

aten = torch.ops.aten


@contextmanager
def inferring_slices_over_the_whole_range() -> Iterator[None]:
    """PyTorch takes `x[-20:]` to be as long as in the example, and then rejects a range from 12.

    Where a size has no declared end, its inference stays: static sizes are worth more there.
    """
    stock = FAKE_KERNELS[aten.slice.Tensor]

    def slice_(
        mode: Any,
        op: Any,
        x: torch.Tensor,
        dim: int = 0,
        start: Any = None,
        end: Any = None,
        step: Any = 1,
    ) -> Any:
        n = x.shape[dim] if x.ndim else 0
        first, stop = 0 if start is None else start, n if end is None else end
        if not (x.ndim and isinstance(step, int) and step > 0 and _changes_form(n, first, stop)):
            return stock(mode, op, x, dim, start, end, step)
        first, stop = _clamped(first, n), _clamped(stop, n)
        shape, strides = list(x.shape), list(x.stride())
        offset = x.storage_offset() + first * strides[dim]
        shape[dim] = (torch.sym_max(stop - first, 0) + step - 1) // step
        strides[dim] *= step
        return x.as_strided(shape, strides, offset)

    FAKE_KERNELS[aten.slice.Tensor] = slice_
    try:
        yield
    finally:
        FAKE_KERNELS[aten.slice.Tensor] = stock


def _changes_form(*sizes: Any) -> bool:
    """Whether PyTorch would take another branch at one end of a size's range than at the other."""
    symbolic = [size.node for size in sizes if isinstance(size, torch.SymInt)]
    symbols = {symbol for node in symbolic for symbol in node.expr.free_symbols}
    if len(symbols) != 1 or any(node.hint is None for node in symbolic):
        return False
    (symbol,) = symbols
    env = symbolic[0].shape_env
    assert env is not None
    declared = env.var_to_range[symbol]
    if int_oo in (declared.upper, -declared.lower):
        return False
    exprs = [size.node.expr if isinstance(size, torch.SymInt) else size for size in sizes]
    try:
        low, high = (
            _branches(*(int(sympy.sympify(expr).subs(symbol, end)) for expr in exprs))
            for end in (declared.lower, declared.upper)
        )
    except ZeroDivisionError:  # Eager raises at that end, so it says nothing about the rest.
        return True
    return low != high


def _branches(n: int, first: int, stop: int) -> list[bool]:
    is_reversed = _clamped(stop, n) < _clamped(first, n)
    return [is_reversed, *(test for i in (first, stop) for test in (i < -n, i < 0, i > n))]


def _clamped(index: Any, n: Any) -> Any:
    is_negative = torch.sym_min(torch.sym_max(-index, 0), 1)
    return torch.sym_min(torch.sym_max(index + is_negative * n, 0), n)
