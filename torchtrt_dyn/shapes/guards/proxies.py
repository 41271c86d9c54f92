"""Writing an expression of sizes into a graph, with the functions that PyTorch's own way lacks."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import Proxy

from ..._compat import PythonReferenceAnalysis, Where, sympy_interp
from ...graph.nodes import expression_of


def _recorded(function: Callable[[Any], Any]) -> Any:
    def apply(x: Any, dtype: torch.dtype | None = None) -> Any:
        if isinstance(x, Proxy):
            return x.tracer.create_proxy("call_function", function, (x,), {})
        return function(x)

    return staticmethod(apply)


ON_PROXIES: dict[str, Any] = {
    "int_truediv": staticmethod(operator.truediv),
    "trunc_to_int": _recorded(math.trunc),
    "floor_to_int": _recorded(math.floor),
    "ceil_to_int": _recorded(math.ceil),
    "round_to_int": _recorded(round),
}


def _where(condition: Proxy, *choices: Any) -> Proxy:
    return condition.tracer.create_proxy("call_function", torch.sym_ite, (condition, *choices), {})


def traced_choice(condition: Any, *choices: Any) -> Any:
    """`torch.sym_ite` makes a `Piecewise`, on which sympy takes seconds."""
    if isinstance(condition, bool):
        return choices[not condition]
    chosen = choices[not condition.node.hint]
    return condition.node.shape_env.create_symintnode(
        Where(condition.node.expr, *map(expression_of, choices)),
        hint=chosen.node.hint if isinstance(chosen, torch.SymInt) else chosen,
    )


_Analysis = type(
    "_Analysis", (PythonReferenceAnalysis,), ON_PROXIES | {"where": staticmethod(_where)}
)


def written(expr: Any, values: Mapping[Any, Any]) -> Any:
    return sympy_interp(_Analysis, dict(values), expr)
