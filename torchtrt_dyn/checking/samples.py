"""Inputs for an exported program, at sizes across its own ranges."""

import random
from math import prod
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from .._compat import int_oo, pytree
from ..errors import UsageError
from ..graph.input_sizes import InputSizes, Point, Span, expression_of, user_inputs
from ..graph.nodes import tensors_of, traced
from ..guards.record import Record

_RANDOM_POINTS = 3


class Samples:
    """The sizes worth trying for one program, and seeded inputs for each."""

    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        placeholders = user_inputs(program)
        self._inputs = {node.name: traced(node) for node in placeholders}
        self._tensors = [tensor for node in program.graph.nodes for tensor in tensors_of(node)]
        sizes = InputSizes(placeholders)
        self._spans: dict[sympy.Symbol, Span] = {}
        for symbol, axis in sizes.sources.items():
            known = program.range_constraints.get(symbol) or sizes.env.var_to_range[symbol]
            if known.upper in (int_oo, sympy.oo):
                raise UsageError(
                    f"{axis} has no upper bound, and an engine needs one. "
                    "Export with torch.export.Dim(name, max=...)."
                )
            low, high = max(int(known.lower), 1), int(known.upper)
            declared = Span(low, min(max(sizes.spans[symbol].opt, low), high), high)
            self._spans[symbol] = Record.of(sizes.env).asked.get(symbol, declared)
        self.example = {symbol: span.opt for symbol, span in self._spans.items()}

    def points(self, *further: Point) -> list[Point]:
        """Both ends of the range, and sizes between them that differ in parity and in ratio."""
        rng = random.Random(0)
        columns = [
            [
                low,
                min(low + 1, high),
                opt,
                min((low + high) // 2 | 1, high),
                *(rng.randint(low, high) for _ in range(_RANDOM_POINTS)),
                (low, high)[index % 2],
                high,
                *(point[symbol] for point in further),
            ]
            for index, (symbol, (low, opt, high)) in enumerate(self._spans.items())
        ]
        rows = sorted(set(zip(*columns, strict=True))) or [()]
        return [dict(zip(self._spans, row, strict=True)) for row in rows]

    def shapes(self, point: Point) -> dict[str, list[int] | int]:
        """Each tensor input's shape and each dynamic integer input's value."""
        return {
            name: _shape(value, point) if isinstance(value, torch.Tensor) else _at(value, point)
            for name, value in self._inputs.items()
            if isinstance(value, torch.Tensor | torch.SymInt)
        }

    def largest_tensor(self, point: Point) -> int:
        """The number of elements in the largest dynamic tensor, found without allocating it."""
        counts = (
            sympy.sympify(prod(expression_of(n) for n in tensor.shape)) for tensor in self._tensors
        )
        dynamic = (count.xreplace(point) for count in set(counts) if count.free_symbols)
        return max((int(n) for n in map(sympy.sympify, dynamic) if n.is_number), default=0)

    def inputs(self, point: Point, device: torch.device) -> tuple[Any, Any]:
        """Positional and keyword arguments. The same point gives the same values."""
        generator = torch.Generator().manual_seed(0)
        saved = pytree.tree_leaves(self._program.example_inputs)
        examples = saved if len(saved) == len(self._inputs) else [None] * len(self._inputs)
        flat: list[Any] = []
        for value, example in zip(self._inputs.values(), examples, strict=True):
            if isinstance(value, torch.Tensor):
                value = _random(_shape(value, point), value.dtype, example, generator).to(device)
            flat.append(_at(value, point) if isinstance(value, torch.SymInt) else value)
        args, kwargs = pytree.tree_unflatten(flat, self._program.call_spec.in_spec)
        return args, kwargs


def _at(size: int | torch.SymInt, point: Point) -> int:
    return int(expression_of(size).xreplace(point))


def _shape(tensor: torch.Tensor, point: Point) -> list[int]:
    return [_at(n, point) for n in tensor.shape]


def _random(
    shape: list[int], dtype: torch.dtype, example: torch.Tensor | None, generator: torch.Generator
) -> torch.Tensor:
    """Values from the example's span, so that token ids and the like stay valid.

    A constant example, such as zeros, would hide every misplaced element, so it is not followed.
    """
    if dtype.is_complex:
        return torch.randn(shape, dtype=dtype, generator=generator)
    low, high = 0.0, 1.0
    if example is not None and example.numel():
        span = example.detach().double().aminmax()
        if span.min < span.max and (span.max - span.min).isfinite():
            low, high = span.min.item(), span.max.item()
    values = low + (high - low) * torch.rand(shape, dtype=torch.float64, generator=generator)
    return (values if dtype.is_floating_point else values.round()).to(dtype)
