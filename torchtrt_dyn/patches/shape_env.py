"""Patches to how PyTorch reasons about symbolic sizes."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch.fx.experimental.sym_node import SymNode

from .._compat import (
    ConstraintViolationError,
    DimConstraints,
    PythonReferenceAnalysis,
    ShapeEnv,
    export_trace,
)
from ..graph import frames
from ..guards.origins import Guard, Origin, classified
from ..guards.proxies import ON_PROXIES
from ..guards.record import Record


@contextmanager
def recording_guards() -> Iterator[None]:
    """PyTorch keeps no lasting stack for a guard, and no guard for `if batch == 1`."""
    guard_bool, log_guard = SymNode.guard_bool, ShapeEnv._log_guard

    def on_branch(node: SymNode, file: str, line: int) -> bool:
        answer = guard_bool(node, file, line)
        if node.expr.free_symbols:
            caller = next(f for f in frames.current() if not frames.is_symbolic_number(f.filename))
            if not frames.is_framework(caller.filename):
                condition = node.expr if answer else sympy.Not(node.expr)
                frame = frames.model_frame([caller])
                Record.of(node.shape_env).add(Guard(condition, Origin.BRANCH, frame))
        return answer

    def on_guard(env: ShapeEnv, prefix: str, condition: sympy.Basic, forcing_spec: bool) -> None:
        if "suppressed" not in prefix:
            Record.of(env).add(classified(condition, frames.current()))
        log_guard(env, prefix, condition, forcing_spec)

    with (
        patch.object(SymNode, "guard_bool", on_branch),
        patch.object(ShapeEnv, "_log_guard", on_guard),
    ):
        yield


@contextmanager
def noting_replacements() -> Iterator[dict[sympy.Expr, str | None]]:
    """For each value that took the place of a symbol, the line that made it so."""
    causes: dict[sympy.Expr, str | None] = {}
    stock = ShapeEnv._set_replacement

    def replace(env: ShapeEnv, symbol: sympy.Symbol, value: sympy.Expr, message: str) -> None:
        if symbol != value and value not in causes:
            stack = frames.inside_export(frames.current())
            causes[value] = frames.location(frames.model_frame(stack))
        stock(env, symbol, value, message)

    with patch.object(ShapeEnv, "_set_replacement", replace):
        yield causes


@contextmanager
def keeping_ranges() -> Iterator[None]:
    """Let a guard such as `w > 20` be a guard, where PyTorch would silently narrow the range."""
    stock = ShapeEnv._refine_ranges

    def refine(env: ShapeEnv, condition: sympy.Basic) -> None:
        if not condition.free_symbols <= env.backed_var_to_val.keys():
            stock(env, condition)

    with patch.object(ShapeEnv, "_refine_ranges", refine):
        yield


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


def asserting_ratios() -> Any:
    """PyTorch crashes when it writes a guard such as `int(h / w) == 2` into a graph."""
    return patch.multiple(PythonReferenceAnalysis, **ON_PROXIES)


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
        env._replacements_version_counter = getattr(env, "_replacements_version_counter", 0) + 1


@contextmanager
def dumping_no_graphs() -> Iterator[None]:
    """A failed export prints all that it has traced, and logs tracebacks. Its error is enough."""
    logs = map(logging.getLogger, ("torch._subclasses.fake_tensor", ShapeEnv.__module__))
    with ExitStack() as stack:
        stack.enter_context(patch.object(export_trace, "print", lambda *_, **__: None, create=True))
        for log in logs:
            stack.enter_context(patch.object(log, "disabled", True))
        yield
