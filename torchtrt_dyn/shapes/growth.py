"""The profile of a graph that `torch.compile` traced: near its example, and growing on demand."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy
from torch.fx import Node

from .._compat import int_oo
from .evaluation import evaluate_expression
from .input_sizes import InputSizes
from .intervals import Span

# How far an end moves inwards, at most, to a size that the trace's guards allow.
_SEARCHED = 1024


def reach(n: int) -> int:
    """A power of two that leaves room above `n`: fourfold for a small size, and else twofold."""
    return 1 << (max(2 * n, min(4 * n, 256), 2) - 1).bit_length()


class Growth:
    def __init__(self, inputs: Sequence[Node], sources: Sequence[Node]) -> None:
        self.sizes = sizes = InputSizes(inputs)
        self._position = {node: index for index, node in enumerate(inputs)}
        self._limits: dict[sympy.Symbol, tuple[Any, Any]] = {}
        marked = _marked_ranges(sizes, dict(zip(inputs, sources, strict=True)))
        for symbol, span in sizes.spans.items():
            known = sizes.env.var_to_range[symbol]
            # Dynamo guards the ends of a range, so these are never passed.
            self._limits[symbol] = known.lower, known.upper
            if symbol in marked:
                sizes.spans[symbol] = span._replace(min=max(span.min, marked[symbol]))
            else:
                sizes.spans[symbol] = self._around(symbol, span.opt, span._replace(max=span.opt))
        self._watch()

    @property
    def can_grow(self) -> bool:
        return bool(self._watched)

    def holds(self, inputs: Sequence[Any]) -> bool:
        return all(
            low <= (inputs[index] if axis is None else inputs[index].shape[axis]) <= high
            for index, axis, low, high in self._watched
        )

    def grow(self, inputs: Sequence[Any]) -> None:
        """The engine is then tuned for this call's sizes."""
        for symbol, axis in self.sizes.sources.items():
            given = inputs[self._position[axis.node]]
            factor, offset = self.sizes.factor_and_offset(symbol)
            n = ((given if axis.index is None else given.shape[axis.index]) - offset) // factor
            span = self.sizes.spans[symbol]
            is_inside = span.min <= n <= span.max
            self.sizes.spans[symbol] = (
                span._replace(opt=n) if is_inside else self._around(symbol, n, span)
            )
        self._watch()

    def _around(self, symbol: sympy.Symbol, n: int, span: Span) -> Span:
        lowest, highest = self._limits[symbol]
        # Only an integer argument has no least value.
        low = min(span.min, -reach(-n)) if lowest == -int_oo and n < 1 else span.min
        high = int(min(max(reach(abs(n)), span.max), highest))
        return Span(self._allowed(symbol, low, n), n, self._allowed(symbol, high, n))

    def _allowed(self, symbol: sympy.Symbol, end: int, n: int) -> int:
        """TensorRT infers every shape at both ends, so the model should take those sizes."""
        step = 1 if end <= n else -1
        candidates = np.arange(end, n + step, step)[:_SEARCHED]
        holds = np.ones_like(candidates, bool)
        for guard in self.sizes.env.guards:
            if guard.expr.free_symbols == {symbol}:
                holds &= evaluate_expression(guard.expr, {symbol: candidates}).astype(bool)
        return int(candidates[holds.argmax()])

    def _watch(self) -> None:
        self._watched: list[tuple[Any, ...]] = [
            (self._position[axis.node], axis.index, *self._ends(symbol))
            for symbol, axis in self.sizes.sources.items()
            if self.sizes.spans[symbol].max < self._limits[symbol][1]
            or self._limits[symbol][0] == -int_oo
        ]

    def _ends(self, symbol: sympy.Symbol) -> list[int]:
        (factor, offset), span = self.sizes.factor_and_offset(symbol), self.sizes.spans[symbol]
        return sorted(factor * end + offset for end in (span.min, span.max))


def _marked_ranges(sizes: InputSizes, sources: dict[Node, Node]) -> dict[sympy.Symbol, int]:
    """The least value of each size that `mark_dynamic` gave an end."""
    marked = {}
    for axis in sizes.axes:
        example = getattr(sources[axis.node].meta.get("grapharg"), "example", None)
        for mark in getattr(example, "_dynamo_dynamic_range", ()):
            if mark.dim == axis.index and mark.max is not None and axis.expr.is_Symbol:
                marked[axis.expr] = mark.min or 1
    return marked
