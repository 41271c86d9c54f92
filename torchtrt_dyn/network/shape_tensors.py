"""Turning sizes into layers: on demand, and each expression once per network."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce

import sympy
import torch

from .._compat import FloorDiv, Max, Min, PythonMod, trt
from ..shapes.dim import Dim, Size, expression, unknown
from ..shapes.intervals import Interval
from .layers import Layers

Op = trt.ElementWiseOperation
_OPERATIONS = {sympy.Mul: Op.PROD, FloorDiv: Op.FLOOR_DIV, Min: Op.MIN, Max: Op.MAX}


class ShapeTensors:
    """The int64 shape tensors of one network."""

    def __init__(self, layers: Layers) -> None:
        self._layers = layers
        self._readers: dict[sympy.Expr, Callable[[], trt.ITensor]] = {}
        self._vectors: dict[tuple[sympy.Expr, ...], trt.ITensor] = {}
        self.reads_values = False
        self._shape_of = cache(lambda tensor: layers.add("shape", tensor))

    def axis(self, tensor: trt.ITensor, axis: int, name: str, within: Interval) -> Dim:
        """The length of one axis of `tensor`."""
        dim = unknown(name, within)
        self._readers[dim.expr] = lambda: self._layers.add(
            "slice", self._shape_of(tensor), (axis,), (1,), (1,)
        )
        return dim

    def value(
        self, tensor: trt.ITensor, name: str, within: Interval, is_on_gpu: bool = False
    ) -> Dim:
        """The one integer in `tensor`: an engine's input, or the result of some layer."""

        def read() -> trt.ITensor:
            if is_on_gpu:
                self.reads_values = True
                self._layers.ask_for_output_allocator()
            wide = self._layers.cast(tensor, torch.int64)
            is_vector = len(wide.shape) == 1
            wide = wide if is_vector else self._layers.add("shuffle", wide, reshape_dims=(1,))
            return self._kept_on_gpu(wide) if is_on_gpu else wide

        dim = unknown(name, within)
        self._readers[dim.expr] = read
        return dim

    def _kept_on_gpu(self, value: trt.ITensor) -> trt.ITensor:
        """No shape tensor comes out of a scatter. Else a small input behind it would become one."""
        first = self._layers.constant(torch.zeros(1, dtype=torch.int32, device="cpu"))
        return self._layers.add("scatter", value, first, value, trt.ScatterMode.ELEMENT)

    def vector(self, sizes: Sequence[Size]) -> trt.ITensor:
        """One ITensor that holds all of `sizes`."""
        return self._vector(*map(expression, sizes))

    def _vector(self, *exprs: sympy.Expr) -> trt.ITensor:
        if exprs not in self._vectors:
            self._vectors[exprs] = self._emit(exprs)
        return self._vectors[exprs]

    def _emit(self, exprs: tuple[sympy.Expr, ...]) -> trt.ITensor:
        if all(expr.is_Integer for expr in exprs):
            return self._layers.constant(torch.tensor([int(e) for e in exprs], device="cpu"))
        if len(exprs) == 1:
            return self._compute(exprs[0])
        parts: list[trt.ITensor] = []
        for is_known, run in itertools.groupby(exprs, lambda expr: expr.is_Integer):
            group = tuple(run)
            parts += [self._vector(*group)] if is_known else map(self._vector, group)
        return self._layers.add("concatenation", parts, axis=0)

    def _compute(self, expr: sympy.Expr) -> trt.ITensor:
        if expr.is_Symbol:
            return self._readers[expr]()
        if expr.is_Add and (rounded := _rounded_up(expr)) is not None:
            return self._vector(rounded)
        if expr.is_Add:
            added = [term for term in expr.args if not term.could_extract_minus_sign()]
            subtracted = [-term for term in expr.args if term.could_extract_minus_sign()]
            if subtracted:
                return self._fold(Op.SUB, [sympy.Add(*added), *subtracted])
            return self._fold(Op.SUM, added)
        if expr.is_Pow:
            return self._fold(Op.PROD, [expr.base] * int(expr.exp))
        if isinstance(expr, PythonMod):  # TensorRT has no modulo.
            a, b = expr.args
            return self._fold(Op.SUB, [a, b * FloorDiv(a, b, evaluate=False)])
        return self._fold(_OPERATIONS[expr.func], expr.args)

    def _fold(self, op: trt.ElementWiseOperation, operands: Iterable[sympy.Expr]) -> trt.ITensor:
        tensors = map(self._vector, operands)
        return reduce(lambda a, b: self._layers.add("elementwise", a, b, op), tensors)


def _rounded_up(total: sympy.Expr) -> sympy.Expr | None:
    """`n + -n % 4` as `4 * ((n + 3) // 4)`. The builder takes the first to be negative."""
    for term in total.args:
        if isinstance(term, PythonMod) and term.args[1].is_Integer and term.args[1] > 0:
            n, step = -term.args[0], term.args[1]
            if not n.could_extract_minus_sign() and (rest := total - term - n).is_Integer:
                return step * FloorDiv(n + step - 1, step, evaluate=False) + rest
    return None
