"""The builder's primitives that compute values, for operators that blend or mask what they move."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch.fx import Node

from ._compat import trt
from .dim import Dim, Size, always_equal
from .dtypes import carrier
from .errors import Blocker, warn
from .intervals import INT32
from .layers import Layers
from .nodes import describe
from .real import Operand, Real, Rounding, rounded
from .shape_tensors import ShapeTensors
from .tensor import Number, Op, Tensor

if TYPE_CHECKING:
    from .builder import Builder

Unary = trt.UnaryOperation

_OF_FLOATS: dict[np.ufunc, trt.ElementWiseOperation] = {
    np.add: Op.SUM,
    np.subtract: Op.SUB,
    np.multiply: Op.PROD,
    np.divide: Op.DIV,
    np.power: Op.POW,
    np.minimum: Op.MIN,
    np.maximum: Op.MAX,
}


class Calculator(ABC):
    def __init__(self, layers: Layers, sizes: ShapeTensors) -> None:
        self._layers = layers
        self._sizes = sizes

    @abstractmethod
    def reshape(self, x: Tensor, shape: Sequence[Size]) -> Tensor: ...

    @property
    def node(self) -> Node:
        """The node that is being converted."""
        return self._layers.node

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def scalar(self, value: Number, dtype: torch.dtype, rank: int = 0) -> Tensor:
        shape = (1,) * rank
        if isinstance(value, Real):
            operands = (self.scalar(x, torch.float32, rank) for x in value.operands)
            if value.function is np.sqrt:
                return self.cast(self.unary(Unary.SQRT, *operands), dtype)
            return self.cast(self.combine(_OF_FLOATS[value.function], *operands), dtype)
        if isinstance(value, Dim):
            size = self._tensor(self._sizes.vector([value]), (1,), torch.int64)
            return self.reshape(self.cast(size, dtype), shape)
        # Eager's own rounding and overflow rules for a Python number.
        exact = torch.empty(shape, dtype=dtype, device="cpu").fill_(value)
        return self._tensor(self._layers.constant(exact.to(carrier(dtype))), shape, dtype)

    def iota(self, shape: Sequence[Size], steps: Sequence[Size], start: Size = 0) -> Tensor:
        """`result[i, j, ...] = start + i * steps[0] + j * steps[1] + ...`, as int32."""
        steps32 = self._layers.add("cast", self._sizes.vector(steps), trt.DataType.INT32)
        inputs = {0: self._sizes.vector(shape), 1: self.scalar(start, torch.int32).itensor}
        result = self._layers.add(
            "fill",
            (1,) * len(shape),
            trt.FillOperation.LINSPACE,
            trt.DataType.INT32,
            inputs=inputs | {2: steps32},
        )
        return self._tensor(result, shape, torch.int32)

    def arange(self, n: Size, dtype: torch.dtype = torch.int32) -> Tensor:
        return self.cast(self.iota([n], [1]), dtype)

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if dtype == torch.uint8 and x.dtype not in (dtype, torch.bool):
            whole = self.cast(x, torch.int64 if x.dtype == torch.int64 else torch.int32)
            x = whole - whole // 256 * 256
        if dtype == torch.float8_e4m3fn and x.dtype != dtype:
            narrow = self._layers.cast(self._layers.cast(x.itensor, torch.float16), dtype)
            x = replace(x, itensor=narrow)
        return replace(x, itensor=self._layers.cast(x.itensor, carrier(dtype)), dtype=dtype)

    def combine(self, op: trt.ElementWiseOperation, *pair: Tensor | Number) -> Tensor:
        (a, b), shape = self._aligned(pair)
        result = self._layers.add("elementwise", a.itensor, b.itensor, op)
        is_comparison = op in (Op.LESS, Op.GREATER, Op.EQUAL)
        return self._tensor(result, shape, torch.bool if is_comparison else a.dtype)

    def clamp(self, x: Tensor, low: Tensor | Number, high: Tensor | Number) -> Tensor:
        return self.combine(Op.MIN, self.combine(Op.MAX, x, low), high)

    def unary(self, op: trt.UnaryOperation, x: Tensor) -> Tensor:
        return replace(x, itensor=self._layers.add("unary", x.itensor, op))

    def where(self, condition: Tensor, then: Tensor | Number, otherwise: Tensor | Number) -> Tensor:
        (a, b, mask), shape = self._aligned([then, otherwise, condition])
        result = self._layers.add("select", mask.itensor, a.itensor, b.itensor)
        return self._tensor(result, shape, a.dtype)

    def reduce(self, op: trt.ReduceOperation, x: Tensor, *axes: int) -> Tensor:
        gone = {axis % x.rank for axis in axes}
        result = self._layers.add("reduce", x.itensor, op, sum(1 << axis for axis in gone), False)
        return self._tensor(result, [n for i, n in enumerate(x.shape) if i not in gone], x.dtype)

    def cumsum(self, x: Tensor, axis: int) -> Tensor:
        along = self.scalar(axis % x.rank, torch.int32).itensor
        total = trt.CumulativeOperation.SUM
        return replace(
            x, itensor=self._layers.add("cumulative", x.itensor, along, total, False, False)
        )

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Of one rank. A leading axis of `a` may be 1."""
        plain = trt.MatrixOperation.NONE
        result = self._layers.add("matrix_multiply", a.itensor, plain, b.itensor, plain)
        return self._tensor(result, (*b.shape[:-2], a.shape[-2], b.shape[-1]), a.dtype)

    def map(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """`torch.stack([function(row) for row in x])`, as a loop whose trips share their memory."""
        result = x

        def body(row: trt.ITensor) -> trt.ITensor:
            nonlocal result
            result = function(replace(x, itensor=row, shape=x.shape[1:]))
            return result.itensor

        stack = self._layers.loop(body, x.itensor, self.scalar(x.shape[0], torch.int32).itensor)
        return self._tensor(stack, (x.shape[0], *result.shape), result.dtype)

    def to_integer(self, value: Operand, rounding: Rounding) -> Size:
        """A float that was computed from sizes, rounded as Python rounds it."""
        size, is_pythons = rounded(value, rounding) or self._rounded_in_float32(value, rounding)
        if not is_pythons:
            problem = (
                "A size that is rounded from a float may be off by one, where Python's own "
                "rounding errors decide it."
            )
            warn(Blocker("rounding", problem, describe(self.node), "Compute it with //."))
        return size

    def _rounded_in_float32(self, value: Operand, rounding: Rounding) -> tuple[Size, bool]:
        x = self.scalar(value, torch.float32, rank=1)
        op = {np.floor: Unary.FLOOR, np.ceil: Unary.CEIL, np.rint: Unary.ROUND}
        if rounding.of_floats in op:  # The cast truncates.
            x = self.unary(op[rounding.of_floats], x)
        size = self._sizes.value(x.itensor, self.node.name, INT32)
        # A square root is correctly rounded, so it is an integer only for a square.
        is_root = isinstance(value, Real) and value.function is np.sqrt
        return size, is_root and isinstance(cast(Real, value).operands[0], Size)

    def _aligned(self, operands: Sequence[Tensor | Number]) -> tuple[list[Tensor], list[Size]]:
        """Tensors of one rank, and the shape that they broadcast to."""
        tensors = [x for x in operands if isinstance(x, Tensor)]
        rank, dtype = max(x.rank for x in tensors), tensors[0].dtype
        aligned = [
            self.with_rank(x, rank) if isinstance(x, Tensor) else self.scalar(x, dtype, rank)
            for x in operands
        ]
        axes = zip(*(x.shape for x in aligned), strict=True)
        return aligned, [next((n for n in axis if not always_equal(n, 1)), 1) for axis in axes]

    def _tensor(self, itensor: trt.ITensor, shape: Sequence[Size], dtype: torch.dtype) -> Tensor:
        return Tensor(itensor, tuple(shape), dtype, cast("Builder", self))
