"""Inputs for an exported program, at sizes across its own ranges."""

import random
from collections.abc import Mapping
from math import prod
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from ._compat import int_oo, pytree
from .errors import UsageError
from .nodes import tensors_of, traced

Point = Mapping[sympy.Symbol, int]

_RANDOM_POINTS = 3


class Samples:
    """The sizes worth trying for one program, and seeded inputs for each."""

    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        placeholders = program.graph.find_nodes(op="placeholder")
        specs = program.graph_signature.input_specs
        self._inputs = {
            node.name: traced(node)
            for node, spec in zip(placeholders, specs, strict=True)
            if spec.kind == InputKind.USER_INPUT
        }
        self._tensors = [tensor for node in program.graph.nodes for tensor in tensors_of(node)]
        self._ranges: dict[sympy.Symbol, tuple[int, int]] = {}
        self.example: dict[sympy.Symbol, int] = {}
        for name, value in self._inputs.items():
            is_tensor = isinstance(value, torch.Tensor)
            for axis, size in enumerate(
                value.shape if isinstance(value, torch.Tensor) else [value]
            ):
                if isinstance(size, torch.SymInt):
                    self._read_range(size, f"axis {axis} of {name!r}" if is_tensor else repr(name))

    def _read_range(self, size: torch.SymInt, where: str) -> None:
        env = size.node.shape_env
        assert env is not None
        for symbol in size.node.expr.free_symbols:
            known = self._program.range_constraints.get(symbol) or env.var_to_range[symbol]
            if known.upper in (int_oo, sympy.oo):
                raise UsageError(
                    f"The size of {where} has no upper bound, and an engine needs one. "
                    "Export with torch.export.Dim(name, max=...)."
                )
            low, high = max(int(known.lower), 1), int(known.upper)
            self._ranges[symbol] = low, high
            self.example[symbol] = min(max(int(env.backed_var_to_val.get(symbol, low)), low), high)

    def points(self) -> list[Point]:
        """Both ends of the range, and sizes between them that differ in parity and in ratio."""
        rng = random.Random(0)
        columns = [
            [
                low,
                min(low + 1, high),
                self.example[symbol],
                min((low + high) // 2 | 1, high),
                *(rng.randint(low, high) for _ in range(_RANDOM_POINTS)),
                (low, high)[index % 2],
                high,
            ]
            for index, (symbol, (low, high)) in enumerate(self._ranges.items())
        ]
        rows = sorted(set(zip(*columns, strict=True))) or [()]
        return [dict(zip(self._ranges, row, strict=True)) for row in rows]

    def shapes(self, point: Point) -> dict[str, list[int] | int]:
        """Each tensor input's shape and each dynamic integer input's value."""
        return {
            name: _shape(value, point) if isinstance(value, torch.Tensor) else _at(value, point)
            for name, value in self._inputs.items()
            if isinstance(value, torch.Tensor | torch.SymInt)
        }

    def largest_tensor(self, point: Point) -> int:
        """The number of elements in the largest dynamic tensor, found without allocating it."""
        counts = (sympy.sympify(prod(_expr(n) for n in tensor.shape)) for tensor in self._tensors)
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


def _expr(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def _at(size: int | torch.SymInt, point: Point) -> int:
    return int(_expr(size).xreplace(point))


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
