"""`torch_tensorrt.save` exports a compiled module again, and infers each engine's output shapes."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import sympy

from .._compat import FloorDiv, conversion


def relating_outputs_to_whole_axes() -> AbstractContextManager[object]:
    """Stock looks each symbol up among the inputs' axes, and finds no `s0` in one of `8 * s0`."""
    stock = conversion.extract_symbolic_shape_expressions

    def extract(*args: Any, **kwargs: Any) -> Any:
        shapes = stock(*args, **kwargs)
        axes = [n for x in (shapes or {}).get("inputs", ()) for n in x["shape_exprs"]]
        whole: dict[Any, Any] = {}
        roots: dict[Any, Any] = {}
        for axis in map(sympy.sympify, axes):
            (root, *others), name = axis.free_symbols or [None], f"axis{len(whole)}"
            is_derived = root is not None and not others and root not in (*axes, *roots)
            if is_derived and axis.is_polynomial() and (factor := axis.diff(root)).is_Integer:
                whole[axis] = sympy.Symbol(name, integer=True, positive=True)
                roots[root] = FloorDiv(whole[axis] - axis.subs(root, 0), factor)
        for x in (*shapes["inputs"], *shapes["outputs"]) if roots else ():
            x["shape_exprs"] = [
                n if isinstance(n, int) else whole.get(n) or n.xreplace(roots)
                for n in x["shape_exprs"]
            ]
        return shapes

    return patch.object(conversion, "extract_symbolic_shape_expressions", extract)
