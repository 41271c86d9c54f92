"""PyTorch's own questions about a length that depends on values, such as whether it is 0 or 1."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import sympy

from ..._compat import GuardOnDataDependentSymNode, SymNode
from ...graph import frames
from ...shapes.data_dependent import is_unbacked

frames.SYMBOLIC_NUMBERS.add(__file__)

_LONG = 10_007


def answering_as_for_a_long_one() -> AbstractContextManager[object]:
    """The engine asserts that answer, unless it is another only at 0 or 1."""
    stock = SymNode.guard_bool

    def guard_bool(node: Any, *args: Any) -> bool:
        try:
            return stock(node, *args)
        except GuardOnDataDependentSymNode:
            ranges = {
                s: node.shape_env.var_to_range[s] for s in node.expr.free_symbols if is_unbacked(s)
            }
            are_lengths = all(x.is_int and x.lower >= 0 and x.upper > 1 for x in ranges.values())
            if frames.direct_caller() or not are_lengths:
                raise
        example = node.expr.xreplace(node.shape_env.backed_var_to_val)
        long = {
            s: sympy.Integer(min(_LONG + n, x.upper)) for n, (s, x) in enumerate(ranges.items())
        }
        answer = bool(example.xreplace(long))
        from_two = {s: sympy.Dummy(integer=True, positive=True) + 1 for s in ranges}
        if node.expr.xreplace(from_two) not in (sympy.true, sympy.false):
            (node if answer else node.sym_not()).expect_true(*args)
        return answer

    return patch.object(SymNode, "guard_bool", guard_bool)
