"""Normalizations that stock's converters cannot reshape, or compute in half or at a cost."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import torch
from torch.fx import Node

from ..dispatch.registry import converter
from ..graph.nodes import is_dynamic, tensors_of, uses_only_first_result
from ..network.builder import Builder
from ..network.tensor import Reduce, Tensor, Unary
from ..shapes.dim import Size
from .promotion import computing, widened

aten = torch.ops.aten


def _is_beyond_a_scale_layer(node: Node) -> bool:
    (x,) = tensors_of(node.all_input_nodes[0])
    is_usual = x.ndim >= 4 and not is_dynamic(x.shape[1])
    dtypes = {t.dtype for n in node.all_input_nodes for t in tensors_of(n)}
    is_wide = dtypes in ({torch.float32}, {torch.float64})
    return uses_only_first_result(node) and not (is_usual and is_wide)


@converter(
    aten._native_batch_norm_legit_no_training.default,
    when=_is_beyond_a_scale_layer,
    covers="BatchNorm1d, and any batch norm in half",
)
def batch_norm(
    net: Builder,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    def per_channel(t: Tensor) -> Tensor:
        return net.reshape(net.cast(t, torch.float32), (1, *t.shape, *[1] * (x.rank - 2)))

    scale = 1 / net.unary(Unary.SQRT, per_channel(running_var) + eps)
    scale = scale if weight is None else scale * per_channel(weight)
    y = (widened(net, x) - per_channel(running_mean)) * scale
    return [net.cast(y if bias is None else y + per_channel(bias), x.dtype)]


@converter(
    aten._native_batch_norm_legit.no_stats,
    when=uses_only_first_result,
    covers="batch_norm with no running statistics",
)
def batch_norm_by_batch(
    net: Builder,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tensor]:
    axes, wide = (0, *range(2, x.rank)), widened(net, x)
    mean = net.reduce(Reduce.AVG, wide, *axes, keep=True)
    variance = net.reduce(Reduce.AVG, (wide - mean) * (wide - mean), *axes)
    return batch_norm(net, x, weight, bias, net.flatten(mean), variance, momentum, eps)


def _is_over_static_axes(node: Node) -> bool:
    (x,), axes = tensors_of(node.all_input_nodes[0]), len(node.args[1])  # type: ignore[arg-type]
    return uses_only_first_result(node) and not any(map(is_dynamic, x.shape[-axes:]))


@converter(aten.native_layer_norm.default, when=_is_over_static_axes, covers="layer_norm")
def layer_norm(
    net: Builder,
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> list[Tensor]:
    """Stock expands the weights to the whole input, which keeps the builder from fusing."""
    scale, shift = (
        net.with_rank(net.full(shape, idle, x.dtype) if t is None else net.cast(t, x.dtype), x.rank)
        for t, idle in ((weight, 1), (bias, 0))
    )
    if prod(shape) in (0, 1):  # The builder refuses its layer for these.
        return [x - x + shift]  # What is not finite gives NaN, as in eager.
    axes = sum(1 << axis for axis in range(x.rank - len(shape), x.rank))
    operands = (t.itensor for t in (x, scale, shift))
    return [replace(x, itensor=net.layers.add("normalization", *operands, axes, epsilon=eps))]


def _is_beyond_stock(node: Node) -> bool:
    (x,), groups = tensors_of(node.all_input_nodes[0]), node.args[6]
    is_static = not any(map(is_dynamic, x.shape[1:]))
    is_unusual = x.ndim < 3 or is_dynamic(x.shape[1]) or (is_static and prod(x.shape[1:]) == groups)
    return uses_only_first_result(node) and is_unusual


@converter(aten.native_group_norm.default, when=_is_beyond_stock, covers="group_norm of vectors")
def group_norm(
    net: Builder,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Size,
    channels: Size,
    pixels: Size,
    groups: int,
    eps: float,
) -> list[Tensor]:
    wide = net.reshape(widened(net, x), (batch, groups, channels // groups * pixels))
    centred = wide - net.reduce(Reduce.AVG, wide, 2, keep=True)
    spread = net.unary(Unary.SQRT, net.reduce(Reduce.AVG, centred * centred, 2, keep=True) + eps)
    y = net.reshape(centred / spread, (batch, channels, pixels))
    y = y if weight is None else y * net.unsqueeze(widened(net, weight), 1)
    y = y if bias is None else y + net.unsqueeze(widened(net, bias), 1)
    return [net.cast(net.reshape(y, x.shape), x.dtype)]


@computing(aten._softmax.default, when=lambda n: tensors_of(n)[0].ndim < 2, covers="softmax")
def softmax_of_a_vector(net: Builder, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    wide = net.flatten(widened(net, x))
    powers = net.unary(Unary.EXP, wide - net.reduce(Reduce.MAX, wide, 0))
    return net.reshape(powers / net.reduce(Reduce.SUM, powers, 0), x.shape)
