"""The primitives that converters are written in. Most need only a window and a rearrangement."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from .._compat import trt
from ..graph.nodes import operator_name
from ..shapes.dim import Dim, Size, always_equal, at_most, bounds, clamp, maximum, minimum
from ..shapes.intervals import INT64, Interval
from ..shapes.judge import always_holds
from ..shapes.real import Real, with_one_rounding
from .dtypes import carrier
from .layers import Layers
from .shape_tensors import ShapeTensors
from .tensor import Number, Op, Tensor, Unary

MAX_RANK = 8

# The note on a scatter layer whose operator, in eager on a GPU, promises no order of writes either.
ANY_WRITE_MAY_WIN = "any write may win"

# What a window reads outside its tensor.
STRICT = trt.SampleMode.STRICT_BOUNDS
WRAP = trt.SampleMode.WRAP
CLAMP = trt.SampleMode.CLAMP
REFLECT = trt.SampleMode.REFLECT
FILL = trt.SampleMode.FILL

_OF_FLOATS: dict[np.ufunc, trt.ElementWiseOperation] = {
    np.add: Op.SUM,
    np.subtract: Op.SUB,
    np.multiply: Op.PROD,
    np.divide: Op.DIV,
    np.power: Op.POW,
    np.minimum: Op.MIN,
    np.maximum: Op.MAX,
}


class Builder:
    """What a converter builds with. Any size may be an `int` or a `Dim`."""

    def __init__(self, layers: Layers, sizes: ShapeTensors) -> None:
        self.layers = layers
        self.sizes = sizes

    @property
    def node(self) -> Node:
        """The node that is being converted."""
        return self.layers.node

    def window(
        self,
        x: Tensor,
        *,
        size: Sequence[Size],
        start: Sequence[Size] | None = None,
        stride: Sequence[Size] | None = None,
        outside: trt.SampleMode = STRICT,
        fill: Number = 0,
    ) -> Tensor:
        """Along each axis, `result[i] = x[start + i * stride]` for `i` in `range(size)`."""
        origin, unit = (0,) * x.rank, (1,) * x.rank
        start = origin if start is None else start
        stride = unit if stride is None else stride
        for name, sizes in {"start": start, "size": size, "stride": stride}.items():
            if len(sizes) != x.rank:
                raise ValueError(f"{name}={sizes} needs one entry for each axis of {x.shape}")
        _check_shape(size)
        if _same(start, origin) and _same(size, x.shape) and _same(stride, unit):
            return x
        if _is_empty(size):
            # Nothing is read, and only FILL accepts an empty input.
            start, stride, outside = origin, unit, FILL

        arguments = {1: start, 2: size, 3: stride}
        inputs = {i: self.sizes.vector(s) for i, s in arguments.items() if _is_dynamic(s)}
        if outside == STRICT and self.sizes.reads_values and (inputs or _is_dynamic(x.shape)):
            outside = FILL  # The builder crashes on bounds that depend on two sizes from values.
        if outside == FILL:
            inputs[4] = self.scalar(fill, x.dtype, rank=1).itensor
        static = (origin if _is_dynamic(sizes) else tuple(sizes) for sizes in arguments.values())
        result = self.layers.add("slice", x.itensor, *static, inputs=inputs, mode=outside)
        return replace(x, itensor=result, shape=tuple(size))

    def along(
        self,
        x: Tensor,
        axis: int,
        start: Size,
        size: Size,
        stride: Size = 1,
        outside: trt.SampleMode = STRICT,
        fill: Number = 0,
    ) -> Tensor:
        """A window along one axis."""
        return self.window(
            x,
            start=with_axis((0,) * x.rank, axis, start),
            size=with_axis(x.shape, axis, size),
            stride=with_axis((1,) * x.rank, axis, stride),
            outside=outside,
            fill=fill,
        )

    def broadcast(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        x = self.with_rank(x, len(shape))
        # An axis of length 1 stands still, also where only the run shows that it is 1.
        pairs = zip(x.shape, shape, strict=True)
        stride = [1 if always_equal(n, m) else clamp(n - 1, 0, 1) for n, m in pairs]
        return self.window(x, size=shape, stride=stride)

    def reshape(
        self, x: Tensor, shape: Sequence[Size], then_permute: Sequence[int] | None = None
    ) -> Tensor:
        """`x.reshape(shape).permute(then_permute)`. Every size is spelled out: there is no -1."""
        _check_shape(shape)
        axes = tuple(range(len(shape)))
        order = axes if then_permute is None else tuple(then_permute)
        if tuple(sorted(order)) != axes:
            raise ValueError(
                f"then_permute={order} is not an order of the axes 0..{len(shape) - 1}"
            )
        settings: dict[str, object] = {} if order == axes else {"second_transpose": order}
        inputs = {}
        if _same(shape, x.shape):
            if not settings:
                return x
        elif _is_dynamic(shape):
            inputs[1] = self.sizes.vector(shape)
        else:
            settings["reshape_dims"] = tuple(shape)
        result = self.layers.add(
            "shuffle", x.itensor, inputs=inputs, zero_is_placeholder=False, **settings
        )
        return replace(x, itensor=result, shape=tuple(shape[axis] for axis in order))

    def permute(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return self.reshape(x, x.shape, then_permute=[axis % x.rank for axis in order])

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        first, axis = parts[0], axis % parts[0].rank
        if len(parts) == 1:
            return first
        result = self.layers.add("concatenation", [part.itensor for part in parts], axis=axis)
        length = sum(part.shape[axis] for part in parts)
        return replace(first, itensor=result, shape=with_axis(first.shape, axis, length))

    def flatten(self, x: Tensor) -> Tensor:
        return self.reshape(x, [prod(x.shape)])

    def unsqueeze(self, x: Tensor, axis: int) -> Tensor:
        axis %= x.rank + 1
        return self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def move_axis(self, x: Tensor, source: int, target: int) -> Tensor:
        order = [axis for axis in range(x.rank) if axis != source % x.rank]
        order.insert(target % x.rank, source)
        return self.permute(x, order)

    def gather(self, x: Tensor, axis: int, positions: Tensor) -> Tensor:
        """The axes of `positions` take the place of `axis`. No position may be negative."""
        axis %= x.rank
        shape = with_axis(x.shape, axis, *positions.shape)
        _check_shape(shape)
        result = self.layers.add("gather", x.itensor, positions.itensor, axis)
        return replace(x, itensor=result, shape=shape)

    def gather_elements(self, x: Tensor, axis: int, positions: Tensor) -> Tensor:
        """`torch.gather`."""
        result = self.layers.add(
            "gather_v2", x.itensor, positions.itensor, trt.GatherMode.ELEMENT, axis=axis % x.rank
        )
        return replace(x, itensor=result, shape=positions.shape)

    def scatter_elements(
        self, x: Tensor, axis: int, positions: Tensor, values: Tensor, may_meet: bool = False
    ) -> Tensor:
        """`torch.scatter`. Writes `may_meet` in one place only if any of them is a right answer."""
        mode, n = trt.ScatterMode.ELEMENT, x.shape[axis]
        if not always_holds(
            at_most(positions.shape[axis], n)
        ):  # The layer takes no more than that.
            x = self.along(x, axis, 0, maximum(n, positions.shape[axis]), outside=FILL)
        result = self._scatter(x, positions, values, mode, may_meet, axis=axis % x.rank)
        return self.along(result, axis, 0, n)

    def scatter_rows(
        self, x: Tensor, positions: Tensor, rows: Tensor, may_meet: bool = False
    ) -> Tensor:
        """`x[positions] = rows`."""
        return self._scatter(x, self.unsqueeze(positions, -1), rows, trt.ScatterMode.ND, may_meet)

    def _scatter(
        self, x: Tensor, at: Tensor, new: Tensor, mode: object, may_meet: bool, **settings: Any
    ) -> Tensor:
        held = torch.int32 if x.dtype == torch.bool else x.dtype  # The layer takes no booleans.
        old, new = self.cast(x, held), self.cast(new, held)
        settings |= {"metadata": ANY_WRITE_MAY_WIN} if may_meet else {}
        result = self.layers.add("scatter", old.itensor, at.itensor, new.itensor, mode, **settings)
        return self.cast(replace(old, itensor=result), x.dtype)

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def scalar(self, value: Number, dtype: torch.dtype, rank: int = 0) -> Tensor:
        shape = (1,) * rank
        if isinstance(value, Real):
            value = with_one_rounding(value)
            operands = (self.scalar(x, torch.float32, rank) for x in value.operands)
            if value.function is np.sqrt:
                return self.cast(self.unary(Unary.SQRT, *operands), dtype)
            return self.cast(self.combine(_OF_FLOATS[value.function], *operands), dtype)
        if isinstance(value, Dim):
            size = self.tensor(self.sizes.vector([value]), (1,), torch.int64)
            return self.reshape(self.cast(size, dtype), shape)
        # Eager's own rounding and overflow rules for a Python number.
        exact = torch.empty(shape, dtype=dtype, device="cpu").fill_(value)
        return self.tensor(self.layers.constant(exact.to(carrier(dtype))), shape, dtype)

    def full(self, shape: Sequence[Size], value: Number, dtype: torch.dtype) -> Tensor:
        return self.broadcast(self.scalar(value, dtype, len(shape)), shape)

    def constant(self, values: Sequence[float] | torch.Tensor, dtype: torch.dtype) -> Tensor:
        table = torch.as_tensor(values, dtype=dtype, device="cpu").contiguous()
        return self.tensor(self.layers.constant(table), table.shape, dtype)

    def positions(self, x: Tensor, axis: int) -> Tensor:
        """0, 1, 2, ... along `axis`, in a shape that broadcasts to that of `x`."""
        n = x.shape[axis]
        return self.reshape(self.arange(n), with_axis((1,) * x.rank, axis, n))

    def iota(self, shape: Sequence[Size], steps: Sequence[Size], start: Size = 0) -> Tensor:
        """`result[i, j, ...] = start + i * steps[0] + j * steps[1] + ...`, as int32."""
        steps32 = self.layers.add("cast", self.sizes.vector(steps), trt.DataType.INT32)
        inputs = {0: self.sizes.vector(shape), 1: self.scalar(start, torch.int32).itensor}
        result = self.layers.add(
            "fill",
            (1,) * len(shape),
            trt.FillOperation.LINSPACE,
            trt.DataType.INT32,
            inputs=inputs | {2: steps32},
        )
        return self.tensor(result, shape, torch.int32)

    def arange(self, n: Size, dtype: torch.dtype = torch.int32) -> Tensor:
        return self.cast(self.iota([n], [1]), dtype)

    def cast(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if dtype == torch.uint8 and x.dtype not in (dtype, torch.bool):
            whole = self.cast(x, torch.int64 if x.dtype == torch.int64 else torch.int32)
            x = whole - whole // 256 * 256
        if dtype == torch.float8_e4m3fn and x.dtype != dtype:
            narrow = self.layers.cast(self.layers.cast(x.itensor, torch.float32), dtype)
            x = replace(x, itensor=narrow)
        return replace(x, itensor=self.layers.cast(x.itensor, carrier(dtype)), dtype=dtype)

    def combine(self, op: trt.ElementWiseOperation, *pair: Tensor | Number) -> Tensor:
        a, b = self._aligned(pair)
        result = self.layers.add("elementwise", a.itensor, b.itensor, op)
        dtype = torch.bool if op in (Op.LESS, Op.GREATER, Op.EQUAL) else a.dtype
        return self.tensor(result, self._broadcast_shape(result, a.shape, b.shape), dtype)

    def equal(self, a: Tensor | Number, b: Tensor | Number) -> Tensor:
        return self.combine(Op.EQUAL, a, b)

    def minimum(self, a: Tensor | Number, b: Tensor | Number) -> Tensor:
        return self.combine(Op.MIN, a, b)

    def maximum(self, a: Tensor | Number, b: Tensor | Number) -> Tensor:
        return self.combine(Op.MAX, a, b)

    def clamp(self, x: Tensor, low: Tensor | Number, high: Tensor | Number) -> Tensor:
        return self.minimum(self.maximum(x, low), high)

    def unary(self, op: trt.UnaryOperation, x: Tensor) -> Tensor:
        if op == Unary.NEG and not x.dtype.is_floating_point:  # The layer takes only floats.
            return 0 - x
        dtype = torch.bool if op in (Unary.ISNAN, Unary.ISINF) else x.dtype
        return replace(x, itensor=self.layers.add("unary", x.itensor, op), dtype=dtype)

    def activate(self, kind: trt.ActivationType, x: Tensor) -> Tensor:
        return replace(x, itensor=self.layers.add("activation", x.itensor, kind))

    def where(self, condition: Tensor, then: Tensor | Number, otherwise: Tensor | Number) -> Tensor:
        a, b, mask = self._aligned([then, otherwise, condition])
        result = self.layers.add("select", mask.itensor, a.itensor, b.itensor)
        shape = self._broadcast_shape(result, a.shape, b.shape, mask.shape)
        return self.tensor(result, shape, a.dtype)

    def reduce(self, op: trt.ReduceOperation, x: Tensor, *axes: int, keep: bool = False) -> Tensor:
        """Of booleans, MAX is `any` and MIN is `all`."""
        if not (axes and x.rank):
            return x
        if x.dtype == torch.bool:
            counted = self.reduce(op, self.cast(x, torch.int32), *axes, keep=keep)
            return counted > 0
        gone = {axis % x.rank for axis in axes}
        result = self.layers.add("reduce", x.itensor, op, sum(1 << axis for axis in gone), keep)
        shape = [1 if i in gone else n for i, n in enumerate(x.shape) if keep or i not in gone]
        return self.tensor(result, shape, x.dtype)

    def cumsum(self, x: Tensor, axis: int) -> Tensor:
        along = self.scalar(axis % x.rank, torch.int32).itensor
        total = trt.CumulativeOperation.SUM
        return replace(
            x, itensor=self.layers.add("cumulative", x.itensor, along, total, False, False)
        )

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Of matrices or stacks of them, which broadcast."""
        if a.dtype == torch.float16 and self.layers.accumulates_in_float32:
            # TensorRT fuses these casts into a product of halves.
            return self.cast(self.matmul(*(self.cast(x, torch.float32) for x in (a, b))), a.dtype)
        a, b = self._aligned([a, b])
        plain = trt.MatrixOperation.NONE
        result = self.layers.add("matrix_multiply", a.itensor, plain, b.itensor, plain)
        stack = self._broadcast_shape(result, a.shape[:-2], b.shape[:-2])
        return self.tensor(result, (*stack, a.shape[-2], b.shape[-1]), a.dtype)

    def read_size(self, x: Tensor, at_most: Size | None = None) -> Size:
        """The one integer in `x`, which is from 0 to `at_most`. The engine waits for the GPU."""
        size = maximum(self.sizes.value(x.itensor, self.node.name, INT64, is_on_gpu=True), 0)
        # TensorRT reserves memory for the most that it can prove.
        return size if at_most is None else minimum(size, at_most)

    def found_length(self, result: trt.ITensor, axis: int, at_most: Size) -> Size:
        """Of an axis whose length a layer finds from values. The engine waits for the GPU."""
        self.sizes.reads_values = True
        self.layers.ask_for_output_allocator()
        return self.sizes.axis(result, axis, self.node.name, Interval(0, bounds(at_most).upper))

    def tensor(self, itensor: trt.ITensor, shape: Sequence[Size], dtype: torch.dtype) -> Tensor:
        return Tensor(itensor, tuple(shape), dtype, self)

    def _aligned(self, operands: Sequence[Tensor | Number]) -> list[Tensor]:
        """Tensors of one rank."""
        tensors = [x for x in operands if isinstance(x, Tensor)]
        rank, dtype = max(x.rank for x in tensors), tensors[0].dtype
        return [
            self.with_rank(x, rank) if isinstance(x, Tensor) else self.scalar(x, dtype, rank)
            for x in operands
        ]

    def _broadcast_shape(self, result: trt.ITensor, *shapes: Sequence[Size]) -> list[Size]:
        def length(axis: int, lengths: Sequence[Size]) -> Size:
            first, *others = [n for n in lengths if not always_equal(n, 1)] or [1]
            if all(always_equal(first, n) for n in others):
                return first
            never_one = [n for n in (first, *others) if isinstance(n, int) or bounds(n).lower > 1]
            if never_one:
                return min(never_one, key=lambda n: isinstance(n, Dim))
            # Any of them may be the 1 that stretches.
            ends = [end for n in (first, *others) for end in bounds(n)]
            within = Interval(max(min(ends), 0), max(ends))
            return self.sizes.axis(result, axis, f"{self.node.name}.shape[{axis}]", within)

        return [length(*pair) for pair in enumerate(zip(*shapes, strict=True))]

    def require(self, condition: Size, message: str) -> None:
        """Make the engine raise unless `condition` holds. It is free where the ranges prove it."""
        if always_equal(condition, 0):
            raise ValueError(message)
        if not always_holds(condition):
            holds = self.layers.add("cast", self.sizes.vector([condition]), trt.DataType.BOOL)
            self.layers.assertion(holds, f"{operator_name(self.node.target)}: {message}")


def with_axis(shape: Sequence[Size], axis: int, *sizes: Size) -> tuple[Size, ...]:
    """`shape` with `sizes` in the place of one axis."""
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _check_shape(shape: Sequence[Size]) -> None:
    if len(shape) > MAX_RANK:
        raise ValueError(f"{tuple(shape)} has {len(shape)} axes, and TensorRT holds {MAX_RANK}")
    if any(isinstance(n, int) and n < 0 for n in shape):
        raise ValueError(f"{tuple(shape)} has a negative size")


def _same(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(always_equal, a, b))


def _is_dynamic(sizes: Sequence[Size]) -> bool:
    return any(isinstance(n, Dim) for n in sizes)


def _is_empty(shape: Sequence[Size]) -> bool:
    return any(always_equal(n, 0) for n in shape)
