"""`torch_tensorrt.save` exports a compiled module again, and infers each engine's output shapes."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy

from .._compat import FloorDiv
from ..graph.nodes import expression_of


def infer_output_shapes(stock: Callable[..., Any], inputs: Sequence[Any], shapes: Any) -> Any:
    pairs = zip(inputs, shapes.get("inputs", ()), strict=False)
    axes = [pair for x, own in pairs for pair in zip(own["shape_exprs"], x.shape, strict=False)]
    roots = {}
    for axis, length in axes:
        symbols = list(sympy.sympify(axis).free_symbols)
        if len(symbols) == 1 and axis.is_polynomial() and (k := axis.diff(*symbols)).is_Integer:
            roots[symbols[0]] = FloorDiv(expression_of(length) - axis.subs(symbols[0], 0), k)
    if roots.keys() <= {axis for axis, _ in axes}:
        return stock(inputs, shapes)

    def now(size: Any) -> Any:
        size = sympy.sympify(size).xreplace(roots)
        return int(size) if size.is_number else size

    def renamed(entries: Any) -> Any:
        return [x | {"shape_exprs": list(map(now, x["shape_exprs"]))} for x in entries]

    return stock(inputs, {side: renamed(shapes[side]) for side in ("inputs", "outputs")})
