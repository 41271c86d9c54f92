"""Arithmetic on two tensors, or on a tensor and a number."""

import math
from functools import reduce
from operator import mul

import torch

from ..graph.nodes import result_dtype
from ..network.builder import Builder
from ..network.tensor import Op, Tensor, Unary
from .promotion import Operand, accurate, computing, promoted, promoted_for_scaling

aten = torch.ops.aten


def _terms(net: Builder, a: Operand, b: Operand, alpha: Operand) -> list[Tensor]:
    if isinstance(alpha, int | float) and alpha == 1:
        return promoted_for_scaling(net, a, b)
    a, b, alpha = promoted_for_scaling(net, a, b, alpha)
    return [a, b * alpha]


@computing(aten.add.Tensor, aten.add.Scalar, covers="x + y")
def add(net: Builder, a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    return net.combine(Op.SUM, *_terms(net, a, b, alpha))


@computing(aten.sub.Tensor, aten.sub.Scalar, covers="x - y")
def subtract(net: Builder, a: Operand, b: Operand, alpha: Operand = 1) -> Tensor:
    return net.combine(Op.SUB, *_terms(net, a, b, alpha))


@computing(aten.mul.Tensor, aten.mul.Scalar, covers="x * y")
def multiply(net: Builder, a: Operand, b: Operand) -> Tensor:
    return net.combine(Op.PROD, *promoted_for_scaling(net, a, b))


@computing(
    aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode, covers="x / y"
)
def divide(net: Builder, a: Operand, b: Operand, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return floor_divide(net, a, b)
    quotient = net.combine(Op.DIV, *promoted_for_scaling(net, a, b))
    return truncated(net, quotient) if rounding_mode else quotient


@computing(aten.floor_divide.default, aten.floor_divide.Scalar, covers="x // y")
def floor_divide(net: Builder, a: Operand, b: Operand) -> Tensor:
    a, b = accurate(net, a, b)
    if not a.dtype.is_floating_point:
        return a // b
    # A quotient that underflows to -0, as -1 / inf does, is still below zero.
    quotient = a // b
    return net.where(net.equal(quotient, 0) & _differ_in_sign(a, b), -1, quotient)


@computing(aten.fmod.Tensor, aten.fmod.Scalar, covers="fmod")
def fmod(net: Builder, a: Operand, b: Operand) -> Tensor:
    a, b = accurate(net, a, b)
    return net.where(abs(a) < abs(b), a, a - truncated(net, a / b) * b)


@computing(
    aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor, covers="x % y"
)
def remainder(net: Builder, a: Operand, b: Operand) -> Tensor:
    a, b = accurate(net, a, b)
    if not a.dtype.is_floating_point:
        return a % b
    rest = fmod(net, a, b)
    return net.where(_differ_in_sign(rest, b), rest + b, rest)


def _differ_in_sign(a: Tensor, b: Tensor) -> Tensor:
    return ((a < 0) & (b > 0)) | ((a > 0) & (b < 0))


def truncated(net: Builder, x: Tensor) -> Tensor:
    if not x.dtype.is_floating_point:
        return x
    return net.where(x < 0, net.unary(Unary.CEIL, x), net.unary(Unary.FLOOR, x))


@computing(aten.pow.Tensor_Tensor, aten.pow.Tensor_Scalar, aten.pow.Scalar, covers="x ** y")
def power(net: Builder, base: Operand, exponent: Operand) -> Tensor:
    a, b = promoted_for_scaling(net, base, exponent)
    if result_dtype(net.node).is_floating_point:
        return net.combine(Op.POW, a, b)
    if isinstance(exponent, int) and 0 < exponent <= 8:
        return reduce(mul, [a] * exponent)
    # TensorRT does not say what a negative power of an integer is.
    is_unit = net.equal(abs(a), 1)
    return net.where((b < 0) & ~is_unit, 0, net.combine(Op.POW, a, abs(b)))


@computing(aten.minimum.default, covers="minimum")
def minimum(net: Builder, a: Tensor, b: Tensor) -> Tensor:
    return net.minimum(*promoted(net, a, b))


@computing(aten.maximum.default, covers="maximum")
def maximum(net: Builder, a: Tensor, b: Tensor) -> Tensor:
    return net.maximum(*promoted(net, a, b))


@computing(aten.clamp.default, aten.clamp.Tensor, covers="clamp, relu6, hardtanh")
def clamp(
    net: Builder, x: Tensor, min: Operand | None = None, max: Operand | None = None
) -> Tensor:
    x = x if min is None else net.maximum(*promoted(net, x, min))
    return x if max is None else net.minimum(*promoted(net, x, max))


@computing(aten.atan2.default, covers="atan2")
def atan2(net: Builder, y: Tensor, x: Tensor) -> Tensor:
    y, x = accurate(net, y, x)
    # The quotient is NaN where both are 0, or both infinite.
    slope = net.where(net.equal(abs(y), abs(x)), net.unary(Unary.SIGN, abs(y)), abs(y / x))
    angle = net.unary(Unary.ATAN, slope)
    angle = net.where(has_minus_sign(x), math.pi - angle, angle)
    return net.where(has_minus_sign(y), -angle, angle)


@computing(aten.copysign.Tensor, aten.copysign.Scalar, covers="copysign")
def copysign(net: Builder, x: Tensor, sign: Operand) -> Tensor:
    x, sign = accurate(net, x, sign)
    return net.where(has_minus_sign(sign), -abs(x), abs(x))


def has_minus_sign(x: Tensor) -> Tensor:
    """True for -0 too."""
    return (x < 0) | (1 / x < 0)


@computing(aten.hypot.default, covers="hypot")
def hypot(net: Builder, a: Tensor, b: Tensor) -> Tensor:
    a, b = map(abs, accurate(net, a, b))
    # The squares themselves may overflow.
    long = net.maximum(a, b)
    ratio = net.where(net.equal(a, b), 1, net.minimum(a, b) / long)
    length = long * net.unary(Unary.SQRT, 1 + ratio * ratio)
    # An infinite side wins, even over NaN.
    return net.where(net.unary(Unary.ISINF, a) | net.unary(Unary.ISINF, b), torch.inf, length)
