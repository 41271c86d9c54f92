"""Noting each guard as it is made, with the line of the model that asked for it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from traceback import FrameSummary
from typing import Any
from unittest.mock import patch

import sympy

from .._compat import PythonReferenceAnalysis, ShapeEnv, SymNode, size_functions, symbolic_shapes
from ..graph import frames
from ..shapes.guards.metadata import TraceMetadata
from ..shapes.guards.origins import Guard, Origin, classified, is_conversion
from ..shapes.guards.proxies import ON_PROXIES

frames.SYMBOLIC_NUMBERS.add(__file__)

# The line that made it, and whether that needed the size as a plain number.
Replacement = tuple[str | None, bool]


@contextmanager
def recording_guards() -> Iterator[None]:
    """PyTorch keeps no lasting stack for a guard, and no guard for `if batch == 1`."""
    guard_bool, log_guard = SymNode.guard_bool, ShapeEnv._log_guard

    def on_branch(node: SymNode, file: str, line: int) -> bool:
        answer = guard_bool(node, file, line)
        if node.expr.free_symbols:
            caller = next(f for f in frames.current() if not frames.is_symbolic_number(f.filename))
            if not frames.is_framework(caller.filename):
                note_branch(node, answer, [caller])
        return answer

    def on_guard(env: ShapeEnv, prefix: str, condition: sympy.Basic, forcing_spec: bool) -> None:
        if "suppressed" not in prefix:
            TraceMetadata.of(env).add(classified(condition, frames.current()))
        log_guard(env, prefix, condition, forcing_spec)

    with (
        patch.object(SymNode, "guard_bool", on_branch),
        patch.object(ShapeEnv, "_log_guard", on_guard),
    ):
        yield


def note_branch(node: SymNode, answer: bool, stack: Sequence[FrameSummary]) -> None:
    condition = node.expr if answer else sympy.Not(node.expr)
    TraceMetadata.of(node.shape_env).add(Guard(condition, Origin.BRANCH, frames.model_frame(stack)))


def branching_without_ties() -> AbstractContextManager[object]:
    """Let the model's own `if h == w` be a guard. An operator that needs it still ties the two."""
    stock = ShapeEnv._set_replacement

    def replace(env: ShapeEnv, symbol: sympy.Symbol, *args: Any) -> None:
        caller = next(f for f in frames.current() if not frames.is_symbolic_number(f.filename))
        if frames.is_framework(caller.filename) or symbol not in env.backed_var_to_val:
            stock(env, symbol, *args)

    return patch.object(ShapeEnv, "_set_replacement", replace)


@contextmanager
def noting_replacements() -> Iterator[dict[sympy.Expr, Replacement]]:
    """For each value that took the place of a symbol, what made it so."""
    causes: dict[sympy.Expr, Replacement] = {}
    stock = ShapeEnv._set_replacement

    def replace(env: ShapeEnv, symbol: sympy.Symbol, value: sympy.Expr, message: str) -> None:
        if symbol != value and value not in causes:
            stack = frames.inside_export(frames.current())
            causes[value] = frames.location(frames.model_frame(stack)), is_conversion(stack)
        stock(env, symbol, value, message)

    with patch.object(ShapeEnv, "_set_replacement", replace):
        yield causes


@contextmanager
def asserting_ratios() -> Iterator[None]:
    """PyTorch crashes when it writes a guard such as `int(h / w) == 2` into a graph.

    It also does on one about strides, which is left out.
    """
    stock = symbolic_shapes._has_uninterpretable_sympy_function

    def is_left_out(expr: sympy.Basic) -> bool:
        return bool(stock(expr) or expr.has(size_functions.IsNonOverlappingAndDenseIndicator))

    with (
        patch.multiple(PythonReferenceAnalysis, **ON_PROXIES),
        patch.object(symbolic_shapes, "_has_uninterpretable_sympy_function", is_left_out),
    ):
        yield
