"""Reducing axes to one value each."""

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
import torch

from ..dispatch.registry import converter
from ..graph.nodes import result_dtype
from ..network.builder import Builder
from ..network.tensor import Reduce, Tensor, Unary
from ..shapes.dim import less
from ..shapes.real import Real
from .promotion import computes_plainly, computing, widened

aten = torch.ops.aten
Axes: TypeAlias = Sequence[int] | int | None

_ACCUMULATING: dict[Any, Any] = {
    aten.sum.default: Reduce.SUM,
    aten.sum.dim_IntList: Reduce.SUM,
    aten.mean.default: Reduce.AVG,
    aten.mean.dim: Reduce.AVG,
    aten.prod.default: Reduce.PROD,
    aten.prod.dim_int: Reduce.PROD,
}
_EXTREMES: dict[Any, Any] = dict.fromkeys((aten.amax.default, aten.max.default), Reduce.MAX)
_EXTREMES |= dict.fromkeys((aten.amin.default, aten.min.default), Reduce.MIN)
_QUANTIFIERS: dict[Any, Any] = dict.fromkeys(
    (aten.any.default, aten.any.dim, aten.any.dims), Reduce.MAX
)
_QUANTIFIERS |= dict.fromkeys((aten.all.default, aten.all.dim, aten.all.dims), Reduce.MIN)
_DEVIATIONS = (aten.std.correction, aten.std_mean.correction)


def _axes(x: Tensor, dim: Axes) -> Sequence[int]:
    """No axis stands for all of them."""
    return ([dim] if isinstance(dim, int) else dim or range(x.rank)) if x.rank else ()


@computing(*_ACCUMULATING, covers="sum, mean, prod")
def accumulate(
    net: Builder, x: Tensor, dim: Axes = None, keepdim: bool = False, dtype: object = None
) -> Tensor:
    return net.reduce(_ACCUMULATING[net.node.target], widened(net, x), *_axes(x, dim), keep=keepdim)


@computing(*_EXTREMES, covers="amax, amin, max, min")
def extreme(net: Builder, x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    for axis in _axes(x, dim):
        net.require(less(0, x.shape[axis]), "an empty axis has no largest or smallest value")
    return net.reduce(_EXTREMES[net.node.target], x, *_axes(x, dim), keep=keepdim)


@computing(*_QUANTIFIERS, covers="any, all")
def quantify(net: Builder, x: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    axes = () if dim in ([], ()) else _axes(x, dim)
    return net.reduce(_QUANTIFIERS[net.node.target], net.cast(x, torch.bool), *axes, keep=keepdim)


@converter(
    aten.var_mean.correction,
    aten.std_mean.correction,
    when=computes_plainly,
    covers="var_mean, std_mean",
)
def spread_and_mean(
    net: Builder, x: Tensor, dim: Axes = None, correction: Any = None, keepdim: bool = False
) -> list[Tensor]:
    x, axes = widened(net, x), _axes(x, dim)
    mean = net.reduce(Reduce.AVG, x, *axes, keep=True)
    deviation = x - mean
    result = net.reduce(Reduce.AVG, deviation * deviation, *axes, keep=keepdim)
    if correction != 0:
        count = prod(x.shape[axis] for axis in axes)
        free = Real(np.subtract, (count, 1 if correction is None else correction))
        result = result * Real(np.divide, (count, Real(np.maximum, (free, 0))))
    if net.node.target in _DEVIATIONS:
        result = net.unary(Unary.SQRT, result)
    return [net.cast(t, result_dtype(net.node)) for t in (result, net.reshape(mean, result.shape))]


@computing(aten.var.correction, aten.std.correction, covers="var, std")
def spread(net: Builder, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return spread_and_mean(net, x, *args, **kwargs)[0]


@computing(aten._log_softmax.default, covers="log_softmax")
def log_softmax(net: Builder, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    x = widened(net, x)
    x = x - net.reduce(Reduce.MAX, x, dim, keep=True)
    total = net.reduce(Reduce.SUM, net.unary(Unary.EXP, x), dim, keep=True)
    return x - net.unary(Unary.LOG, total)
