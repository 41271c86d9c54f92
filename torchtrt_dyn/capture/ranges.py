"""Keeping each size's range as it was asked for, where PyTorch would narrow it or merge two."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any
from unittest.mock import patch

import sympy
import torch

from .._compat import (
    ConstraintViolationError,
    DimConstraints,
    FunctionalTensor,
    ShapeEnv,
    export_trace,
    member_since,
)
from ..graph import frames
from ..shapes.guards.narrowing import keeping_ranges

frames.SYMBOLIC_NUMBERS.add(__file__)


@contextmanager
def keeping_sizes_apart() -> Iterator[None]:
    """Let a guard such as `h == w` be a guard, where PyTorch would silently merge the two sizes."""
    stock = ShapeEnv._set_replacement

    def replace(env: ShapeEnv, symbol: sympy.Symbol, *args: Any) -> None:
        if symbol in env.replacements or symbol not in env.backed_var_to_val:
            stock(env, symbol, *args)

    with keeping_ranges(), patch.object(ShapeEnv, "_set_replacement", replace):
        yield


@contextmanager
def accepting_narrowed_ranges() -> Iterator[None]:
    """Let export finish whatever became of the ranges, and not search for fixes to suggest."""
    stock = export_trace.produce_guards_and_solve_constraints  # type: ignore[attr-defined]

    def relate_sizes(*args: Any, **kwargs: Any) -> None:
        with suppress(ConstraintViolationError):
            stock(*args, **kwargs)

    with (
        patch.object(export_trace, "produce_guards_and_solve_constraints", relate_sizes),
        patch.multiple(DimConstraints, solve=lambda _: None, prettify_results=lambda *_: ""),
    ):
        yield


def symbol_of_dim(length: Any, name: str) -> sympy.Symbol:
    """The symbol that export has made for the `Dim` in `8 * Dim(name)`."""
    return length.node.shape_env.source_to_var[name]


def tie(length: Any, value: sympy.Expr) -> None:
    """From now on `length` is written as `value`. A `Dim` cannot be the sum of two others."""
    if (
        isinstance(length, torch.SymInt)
        and length.node.expr.is_Symbol
        and length.node.expr != value
    ):
        env: Any = length.node.shape_env
        env.replacements[length.node.expr] = sympy.sympify(value)
        env._update_version_counter()
        env._replacements_version_counter = (
            member_since((2, 14), env, "_replacements_version_counter", 0) + 1
        )


def wrapping_with_no_guard() -> AbstractContextManager[object]:
    """A wrapper asks if its tensor is empty, which would fix a size and decides nothing."""
    stock = FunctionalTensor.__new__

    def wrap(kind: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        env = next((n.node.shape_env for n in x.shape if isinstance(n, torch.SymInt)), None)
        with env.suppress_guards() if env else nullcontext():
            return stock(kind, x, *args, **kwargs)

    return patch.object(FunctionalTensor, "__new__", staticmethod(wrap))
