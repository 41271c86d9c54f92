"""Layers that compute element by element, or reduce."""

from collections.abc import Callable
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from .base import Layer, axes_in, evaluates, in_float32, require


def _divide(a: Tensor, b: Tensor, rounding: str | None) -> Tensor:
    if a.is_floating_point():
        return a / b if rounding is None else (a / b).floor()
    return torch.div(a, b, rounding_mode=rounding or "trunc")


_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "SUM": torch.add,
    "SUB": torch.sub,
    "PROD": torch.mul,
    "DIV": lambda a, b: _divide(a, b, None),
    "FLOOR_DIV": lambda a, b: _divide(a, b, "floor"),
    "POW": torch.pow,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "AND": torch.logical_and,
    "OR": torch.logical_or,
    "XOR": torch.logical_xor,
    "EQUAL": torch.eq,
    "LESS": torch.lt,
    "GREATER": torch.gt,
}

_SAME_NAME = (
    "abs acos acosh asin asinh atan atanh ceil cos cosh erf exp floor isinf isnan log neg round "
    "sign sin sinh sqrt tan"
)
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "RECIP": torch.reciprocal,
    "NOT": torch.logical_not,
    **{name.upper(): getattr(torch, name) for name in _SAME_NAME.split()},
}

_ACTIVATIONS: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "RELU": lambda x, alpha, beta: x.relu(),
    "SIGMOID": lambda x, alpha, beta: x.sigmoid(),
    "TANH": lambda x, alpha, beta: x.tanh(),
    "LEAKY_RELU": lambda x, alpha, beta: F.leaky_relu(x, alpha),
    "ELU": lambda x, alpha, beta: F.elu(x, alpha),
    "SELU": lambda x, alpha, beta: beta * F.elu(x, alpha),
    "SOFTSIGN": lambda x, alpha, beta: x / (1 + x.abs()),
    "SOFTPLUS": lambda x, alpha, beta: alpha * F.softplus(beta * x),
    "CLIP": lambda x, alpha, beta: x.clamp(alpha, beta),
    "HARD_SIGMOID": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "SCALED_TANH": lambda x, alpha, beta: alpha * (beta * x).tanh(),
    "THRESHOLDED_RELU": lambda x, alpha, beta: x.where(x > alpha, 0),
    "GELU_ERF": lambda x, alpha, beta: F.gelu(x),
    "GELU_TANH": lambda x, alpha, beta: F.gelu(x, approximate="tanh"),
}

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "SUM": torch.sum,
    "PROD": torch.prod,
    "MAX": torch.amax,
    "MIN": torch.amin,
    "AVG": torch.mean,
}


@evaluates("ELEMENTWISE")
def elementwise(layer: Layer, a: Tensor, b: Tensor) -> Tensor:
    require(a.dtype == b.dtype, f"{a.dtype} meets {b.dtype}, and TensorRT does not promote")
    require(a.ndim == b.ndim, f"rank {a.ndim} meets rank {b.ndim}")
    return layer.choose(layer.op, _BINARY)(a, b)


@evaluates("UNARY")
def unary(layer: Layer, x: Tensor) -> Tensor:
    takes_it = x.is_floating_point() or layer.op.name in ("ABS", "SIGN", "NOT")
    require(
        takes_it or layer.is_a_peers,
        f"TensorRT documents {layer.op.name} only of floats, not of {x.dtype}",
    )
    return layer.choose(layer.op, _UNARY)(x)


@evaluates("ACTIVATION")
@in_float32
def activation(layer: Layer, x: Tensor) -> Tensor:
    return layer.choose(layer.type, _ACTIVATIONS)(x, layer.alpha, layer.beta)


@evaluates("PARAMETRIC_RELU")
def parametric_relu(layer: Layer, x: Tensor, slopes: Tensor) -> Tensor:
    return x.where(x >= 0, x * slopes)


@evaluates("SELECT")
def select(layer: Layer, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    require(then.dtype == otherwise.dtype, f"{then.dtype} meets {otherwise.dtype}")
    return then.where(condition, otherwise)


@evaluates("REDUCE")
@in_float32
def reduction(layer: Layer, x: Tensor) -> Tensor:
    function = layer.choose(layer.op, _REDUCTIONS)
    axes = axes_in(layer.axes)
    if layer.op.name in ("MAX", "MIN") and not all(x.shape[axis] for axis in axes):
        shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
        limits = None if x.is_floating_point() else torch.iinfo(x.dtype)
        low, high = (limits.min, limits.max) if limits else (-torch.inf, torch.inf)
        x = x.new_full(shape, low if layer.op.name == "MAX" else high)
    return reduce(lambda x, axis: function(x, axis, layer.keep_dims), axes[::-1], x)


@evaluates("CUMULATIVE")
@in_float32
def cumulative(layer: Layer, x: Tensor, axis: Tensor) -> Tensor:
    dim = int(axis)
    total = x.flip(dim).cumsum(dim).flip(dim) if layer.reverse else x.cumsum(dim)
    return total - x if layer.exclusive else total
