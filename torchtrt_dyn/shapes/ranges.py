"""How far a traced size reaches in an engine's profile."""

from typing import Any

import numpy as np
import sympy
import torch

from .._compat import CompileContext, int_oo
from .intervals import INT32, INT64, Profile, Span, traced_bounds, traced_interval
from .judge import extremes, find

# With no bound on a size, Torch-TensorRT's profile ends at this many times the size's minimum.
_STOCK_SPAN = 4096


def ends_of(env: Any, symbol: sympy.Symbol) -> tuple[int, int]:
    """An open range ends where stock ends it, or at its example."""
    known = traced_bounds(env.create_symintnode(symbol, hint=None))
    example = env.backed_var_to_val.get(symbol, 0)
    low = min(example, 1) if known.lower == -int_oo else known.lower
    high = max(max(low, 1) * _STOCK_SPAN, example) if known.upper == int_oo else known.upper
    return int(low), int(high)


def profile_of(*sizes: Any) -> Profile | None:
    """None for a size that is read from a value, which no profile bounds."""
    nodes: list[Any] = [
        size.node for size in sizes if isinstance(size, torch.SymInt | torch.SymBool)
    ]
    envs = {symbol: node.shape_env for node in nodes for symbol in node.expr.free_symbols}
    if any(symbol not in env.backed_var_to_val for symbol, env in envs.items()):
        return None
    ends = {symbol: ends_of(env, symbol) for symbol, env in envs.items()}
    return {symbol: Span(low, low, high) for symbol, (low, high) in ends.items()}


def extremes_of(size: torch.SymInt) -> tuple[int, int] | None:
    """A size need not be least where the inputs are: `-w % 4`."""
    if (profile := profile_of(size)) is None:
        return None
    low, high = extremes(size.node.expr, profile)
    return (int(low), int(high)) if np.isfinite(high - low) else None


def can_be_zero(size: int | torch.SymInt) -> bool:
    """True also where it is unknown."""
    if isinstance(size, int):
        return size == 0
    if traced_bounds(size).lower > 0:
        return False
    if (profile := profile_of(size)) is None:
        return True
    # Where one of its guards fails, torch.compile uses another engine.
    env: Any = size.node.shape_env
    guards = [guard.expr for guard in env.guards] if CompileContext.try_get() else []
    conditions = [guard for guard in guards if guard.free_symbols <= profile.keys()]
    is_zero = sympy.Eq(size.node.expr, 0, evaluate=False)
    return not find([is_zero, *conditions], profile, only_proves=True).is_never


def largest_value(size: object) -> int | None:
    """None where the ranges give no 32-bit bound."""
    ends = extremes_of(size) if isinstance(size, torch.SymInt) else None
    most = ends[1] if ends else traced_interval(size, INT64).upper
    return most if most < INT32.upper else None


def is_known_above(size: int | torch.SymInt, limit: int) -> bool:
    """Whether a size passes `limit` in its range. One with no end is judged by its example."""
    if isinstance(size, int):
        return size > limit
    upper = traced_bounds(size).upper
    is_open = not upper.is_Integer or upper >= 2**31 - 1
    largest: Any = (size.node.hint or 0) if is_open else upper
    return bool(largest > limit)
