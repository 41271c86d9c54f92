"""Functions of one tensor, element by element."""

import math
from typing import Any

import torch
from torch.fx import Node

from .._compat import trt
from ..graph.nodes import tensors_of
from ..network.builder import Builder
from ..network.tensor import Tensor, Unary
from .arithmetic import has_minus_sign, truncated
from .promotion import accurate, computing, promoted

aten = torch.ops.aten


def _layers(kind: Any, names: str) -> dict[Any, Any]:
    return {getattr(aten, name).default: getattr(kind, name.upper()) for name in names.split()}


_UNARY = _layers(Unary, "abs neg sign sqrt exp log erf sin cos tan sinh cosh")
_UNARY |= _layers(Unary, "asin acos atan asinh acosh atanh")
_ROUNDING = _layers(Unary, "floor ceil round")
_TESTS = _layers(Unary, "isnan isinf")
_ACTIVATIONS = _layers(trt.ActivationType, "relu sigmoid tanh")
_LOGARITHMS: dict[Any, int] = {aten.log2.default: 2, aten.log10.default: 10}

# Below this, three terms of a series are exact in float32, and adding 1 would lose digits.
_SMALL = 1e-2


def _stays_on_its_device(node: Node) -> bool:
    devices = {
        x.device.type for source in (node, *node.all_input_nodes) for x in tensors_of(source)
    }
    return len(devices) == 1


@computing(
    aten._to_copy.default,
    torch.ops.prims.convert_element_type.default,
    when=_stays_on_its_device,
    covers="x.to(dtype)",
)
def to_dtype(net: Builder, x: Tensor, *_: object, **__: object) -> Tensor:
    return x


@computing(*_UNARY, covers="abs, exp, log, sin and the like")
def unary(net: Builder, x: Tensor) -> Tensor:
    return net.unary(_UNARY[net.node.target], *promoted(net, x))


@computing(*_ACTIVATIONS, covers="relu, sigmoid, tanh")
def activation(net: Builder, x: Tensor) -> Tensor:
    return net.activate(_ACTIVATIONS[net.node.target], *promoted(net, x))


@computing(*_ROUNDING, covers="floor, ceil, round")
def rounding(net: Builder, x: Tensor) -> Tensor:
    return net.unary(_ROUNDING[net.node.target], x) if x.dtype.is_floating_point else x


@computing(aten.trunc.default, covers="trunc")
def trunc(net: Builder, x: Tensor) -> Tensor:
    return truncated(net, x)


@computing(aten.round.decimals, covers="round to decimals")
def round_to_decimals(net: Builder, x: Tensor, decimals: int) -> Tensor:
    (x,), unit = accurate(net, x), 10.0 ** abs(decimals)
    if decimals < 0:
        return net.unary(Unary.ROUND, x / unit) * unit
    return net.unary(Unary.ROUND, x * unit) / unit


@computing(*_TESTS, covers="isnan, isinf")
def is_special(net: Builder, x: Tensor) -> Tensor:
    wide = x if x.dtype.is_floating_point else net.cast(x, torch.float32)
    return net.unary(_TESTS[net.node.target], wide)


@computing(aten.signbit.default, covers="signbit")
def signbit(net: Builder, x: Tensor) -> Tensor:
    return has_minus_sign(net.cast(x, torch.float32))


@computing(*_LOGARITHMS, covers="log2, log10")
def logarithm(net: Builder, x: Tensor) -> Tensor:
    """Exact at the powers of the base, because models round it to find a level."""
    (x,), base = accurate(net, x), _LOGARITHMS[net.node.target]
    result = net.unary(Unary.LOG, x) / math.log(base)
    whole = net.unary(Unary.ROUND, result)
    return net.where(
        net.equal(net.combine(trt.ElementWiseOperation.POW, base, whole), x), whole, result
    )


@computing(aten.log1p.default, covers="log1p")
def log1p(net: Builder, x: Tensor) -> Tensor:
    (x,) = accurate(net, x)
    return net.where(abs(x) < _SMALL, x * (1 - x * (0.5 - x / 3)), net.unary(Unary.LOG, 1 + x))


@computing(aten.expm1.default, covers="expm1")
def expm1(net: Builder, x: Tensor) -> Tensor:
    (x,) = accurate(net, x)
    return net.where(abs(x) < _SMALL, x * (1 + x * (0.5 + x / 6)), net.unary(Unary.EXP, x) - 1)


@computing(aten.erfc.default, covers="erfc")
def erfc(net: Builder, x: Tensor) -> Tensor:
    """In the tail, where `1 - erf(x)` has no digits left, by Laplace's continued fraction."""
    (x,) = accurate(net, x)
    fraction = x
    for k in range(16, 0, -1):
        fraction = x + k / 2 / fraction
    tail = net.unary(Unary.EXP, -x * x) / (fraction * math.sqrt(math.pi))
    return net.where(x > 1.8, tail, 1 - net.unary(Unary.ERF, x))


@computing(aten.softplus.default, covers="softplus")
def softplus(net: Builder, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    (x,) = accurate(net, x)
    return net.where(x * beta > threshold, x, log_add_exp(net, x * beta, 0) / beta)


def log_add_exp(net: Builder, a: Tensor, b: Tensor | float) -> Tensor:
    gap = net.where(net.equal(a, b), 0, abs(a - b))  # Two infinities have no difference.
    return net.maximum(a, b) + log1p(net, net.unary(Unary.EXP, -gap))
