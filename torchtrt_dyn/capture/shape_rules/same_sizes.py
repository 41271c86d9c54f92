"""Shape inference for a pad that keeps the sizes after TensorFlow's SAME padding short.

`n + max(total(n), 0)` names `n` three times, so each strided layer triples PyTorch's expression for
every later size, and exporting an EfficientNet takes minutes. With no `max`, two of them cancel.
"""

from collections.abc import Sequence
from typing import Any

import sympy
import torch

from ..._compat import CeilToInt, FloorDiv, IntTrueDiv, Max


def pad(mode: Any, op: Any, x: torch.Tensor, pad: Sequence[Any], value: float = 0) -> Any:
    amounts = [_unclamped(n) if isinstance(n, torch.SymInt) else n for n in pad]
    if all(new is old for new, old in zip(amounts, pad, strict=True)):
        return NotImplemented
    with mode:
        return op(x, amounts, value)


def _unclamped(size: Any) -> Any:
    node = size.node
    idle = {
        clamp: clamp.args[1]
        for clamp in node.expr.atoms(Max)
        if len(clamp.args) == 2 and clamp.args[0] == 0 and _is_never_negative(clamp.args[1])
    }
    if not idle or node.hint is None:
        return size
    return node.shape_env.create_symintnode(node.expr.xreplace(idle), hint=node.hint)


def _is_never_negative(expr: sympy.Expr) -> bool:
    """Put the worst case in the place of each rounding, outermost first, until a number is left."""
    while not expr.is_number:
        terms = expr.as_coefficients_dict()
        term = max(terms, key=sympy.count_ops)
        if (ends := _rounded_between(term)) is None:
            return False
        expr += terms[term] * (ends[int(bool(terms[term] < 0))] - term)
    return bool(expr > -1)


def _rounded_between(term: sympy.Expr) -> tuple[sympy.Expr, sympy.Expr] | None:
    is_ceiling = isinstance(term, CeilToInt) and isinstance(term.args[0], IntTrueDiv)
    if not (is_ceiling or isinstance(term, FloorDiv)):
        return None
    a, b = term.args[0].args if is_ceiling else term.args
    if not (b.is_Integer and b > 0):
        return None
    return (a / b, (a + b - 1) / b) if is_ceiling else ((a - b + 1) / b, a / b)
