"""`torch_tensorrt.save` exports a compiled module again, and infers each engine's output shapes."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest.mock import patch

import sympy

from .._compat import FloorDiv
from ..graph.input_sizes import expression_of


def relating_outputs_to_whole_axes() -> AbstractContextManager[object]:
    """Stock looks each symbol up among the inputs' axes, and finds no `s0` in one of `8 * s0`."""
    owner = sys.modules.get("torch_tensorrt.dynamo.runtime.meta_ops.register_meta_ops")
    if owner is None:  # It comes with the C++ runtime.
        return nullcontext()
    stock = owner._apply_symbolic_shape_expressions

    def apply(inputs: Sequence[Any], shapes: Any) -> Any:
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

    return patch.object(owner, "_apply_symbolic_shape_expressions", apply)
