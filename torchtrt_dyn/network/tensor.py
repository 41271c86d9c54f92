"""A tensor in the network that is being built, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import torch

from .._compat import trt
from ..shapes.dim import Size
from ..shapes.real import Real

Op = trt.ElementWiseOperation
Reduce = trt.ReduceOperation
Unary = trt.UnaryOperation
Number: TypeAlias = Size | float | Real


class Combiner(Protocol):
    def combine(self, op: trt.ElementWiseOperation, *pair: Tensor | Number) -> Tensor: ...

    def unary(self, op: trt.UnaryOperation, x: Tensor) -> Tensor: ...


def _operator(op: trt.ElementWiseOperation) -> Callable[[Tensor, Tensor | Number], Tensor]:
    return lambda self, other: self._net.combine(op, self, other)


def _reflected(op: trt.ElementWiseOperation) -> Callable[[Tensor, Tensor | Number], Tensor]:
    return lambda self, other: self._net.combine(op, other, self)


@dataclass(frozen=True, eq=False)
class Tensor:
    """Operators broadcast, but do not promote: a number takes the tensor's dtype."""

    itensor: trt.ITensor
    shape: tuple[Size, ...]
    dtype: torch.dtype
    _net: Combiner = field(repr=False)

    @property
    def rank(self) -> int:
        return len(self.shape)

    __add__, __radd__ = _operator(Op.SUM), _reflected(Op.SUM)
    __sub__, __rsub__ = _operator(Op.SUB), _reflected(Op.SUB)
    __mul__, __rmul__ = _operator(Op.PROD), _reflected(Op.PROD)
    __truediv__, __rtruediv__ = _operator(Op.DIV), _reflected(Op.DIV)
    __floordiv__ = _operator(Op.FLOOR_DIV)
    __lt__, __gt__ = _operator(Op.LESS), _operator(Op.GREATER)
    __and__, __or__ = _operator(Op.AND), _operator(Op.OR)

    def __neg__(self) -> Tensor:
        return self._net.unary(Unary.NEG, self)

    def __abs__(self) -> Tensor:
        return self._net.unary(Unary.ABS, self)

    def __invert__(self) -> Tensor:
        return self._net.unary(Unary.NOT, self)

    def __mod__(self, other: Tensor | Number) -> Tensor:
        return self - self // other * other

    def __bool__(self) -> bool:
        raise TypeError("a tensor's values are known only at run time; use net.where()")
