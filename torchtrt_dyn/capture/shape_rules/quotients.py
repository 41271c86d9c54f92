"""Dividing sizes quickly. To cancel a factor, PyTorch simplifies all that is nested in them."""

from contextlib import AbstractContextManager
from functools import lru_cache
from types import SimpleNamespace
from unittest.mock import patch

import sympy

from ..._compat import size_functions


def simplifying_shallowly() -> AbstractContextManager[object]:
    return patch.object(size_functions, "sympy", _SHALLOW_SYMPY)


@lru_cache(maxsize=4096)
def _simplified(expr: sympy.Expr) -> sympy.Expr:
    """Each rounding is taken for a plain symbol. That was simplified when it was made."""
    found = sorted(_roundings(expr), key=sympy.default_sort_key)
    masks = {rounding: sympy.Dummy(integer=rounding.is_integer) for rounding in found}
    return sympy.simplify(expr.xreplace(masks)).xreplace({v: k for k, v in masks.items()})


def _roundings(expr: sympy.Expr) -> set[sympy.Expr]:
    if expr.is_Add or expr.is_Mul or expr.is_Pow:
        return set().union(*map(_roundings, expr.args))
    return {expr} if expr.args else set()


_SHALLOW_SYMPY = SimpleNamespace(**vars(sympy) | {"simplify": _simplified})
