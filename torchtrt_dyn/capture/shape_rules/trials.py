"""Deciding a long condition on sizes with the pack's judge, where algebra takes seconds."""

from contextlib import AbstractContextManager
from functools import lru_cache, wraps
from typing import Any
from unittest.mock import patch

import sympy

from ..._compat import ShapeEnv
from ...shapes.evaluation import has_fraction
from ...shapes.intervals import Profile, Span
from ...shapes.judge import always, find, judge

_LONG = 24  # Operations and operands.


def deciding_by_trial() -> AbstractContextManager[object]:
    stock = ShapeEnv._maybe_evaluate_static

    @wraps(stock)  # PyTorch clears its cache.
    def evaluate(env: Any, expr: Any, **options: Any) -> Any:
        is_plain = isinstance(expr, sympy.Rel) and not any(options.values())
        is_long = is_plain and _length(expr) > _LONG
        if (
            is_long
            and not any(map(has_fraction, expr.atoms(sympy.Pow)))
            and (profile := _profile(env, expr := env.replace(expr)))
        ):
            if all(find([side], profile, only_proves=True).point for side in (expr, ~expr)):
                return None
            if (verdict := judge(expr, _from_one(profile))) is not None:
                return sympy.sympify(verdict)
        answer = stock(env, expr, **options)
        # Left open, this becomes a guard. Else broadcasting would make the length static unseen.
        return None if is_plain and answer == sympy.true and _is_one_from_two(env, expr) else answer

    return patch.object(ShapeEnv, "_maybe_evaluate_static", evaluate)


@lru_cache(maxsize=2**14)
def _length(expr: sympy.Basic) -> int:
    return 1 + sum(map(_length, expr.args))


def _profile(env: Any, expr: sympy.Basic) -> Profile:
    """Empty, unless all symbols are inputs' sizes with a range."""
    ranges = {symbol: env.var_to_range.get(symbol) for symbol in expr.free_symbols}
    for symbol, known in ranges.items():
        if symbol not in env.backed_var_to_val or not (known.lower + known.upper).is_Integer:
            return {}
    return {s: Span(int(r.lower), int(r.lower), int(r.upper)) for s, r in ranges.items()}


def _from_one(profile: Profile) -> Profile:
    """PyTorch's ranges start at 2, and an engine's may start at 1."""
    return {s: span._replace(min=1) if span.min == 2 else span for s, span in profile.items()}


def _is_one_from_two(env: Any, expr: sympy.Rel) -> bool:
    """Whether `expr` says that a length is 1, which only fails at a size of 1."""
    if not (isinstance(expr, sympy.Eq) and expr.rhs == 1 and (profile := _profile(env, expr))):
        return False
    return always(expr, profile) and not always(expr, _from_one(profile))
