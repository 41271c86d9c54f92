"""Shape inference that cancels the factors of a quotient, however their roundings are nested.

Code that joins windows finds its batch as `count // (h * w // m // m)`. PyTorch cancels none of
that, so each block lengthens every size, and TensorRT reserves memory for far too large a batch.
"""

from collections import Counter
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import sympy
import torch

from ..._compat import FloorDiv, rewrite_size
from ...graph.nodes import expression_of


def cancelling_factors() -> AbstractContextManager[object]:
    stock = torch.SymInt.__floordiv__

    def divide(size: Any, divisor: Any) -> Any:
        result: Any = stock(size, divisor)
        is_left = isinstance(result, torch.SymInt) and isinstance(result.node.expr, FloorDiv)
        if is_left and result.node.hint is not None:
            exact = exact_quotient(expression_of(size), expression_of(divisor))
            if exact is not None:
                rewrite_size(result, exact)
        return result

    return patch.object(torch.SymInt, "__floordiv__", divide)


def exact_quotient(size: sympy.Expr, divisor: sympy.Expr) -> sympy.Expr | None:
    """None, unless each factor of `divisor` is one of `size`."""
    (top, factors), (bottom, below) = _factors(size), _factors(divisor)
    unmatched, kept = Counter(map(_as_one_rounding, below)), []
    for factor in factors:
        if unmatched[key := _as_one_rounding(factor)]:
            unmatched[key] -= 1
        else:
            kept.append(factor)
    return None if unmatched.total() or top % bottom else sympy.Mul(top // bottom, *kept)


def _factors(size: sympy.Expr) -> tuple[sympy.Expr, list[sympy.Expr]]:
    """A number, and the factors that are left: `8 * a + 8` is 8 times `a + 1`."""
    parts = [factor.primitive() for factor in sympy.Mul.make_args(size)]
    number = sympy.Mul(*(content for content, _ in parts))
    return number, [rest for _, rest in parts if rest != 1]


def _as_one_rounding(size: sympy.Expr) -> tuple[sympy.Expr, int]:
    """`n` and `d`, such that `size` is `n // d`."""
    offset, rest = size.as_coeff_Add()
    if not (isinstance(rest, FloorDiv) and rest.args[1].is_Integer and rest.args[1] > 0):
        return size, 1
    n, d = _as_one_rounding(rest.args[0])
    d *= int(rest.args[1])
    return n + offset * d, d
