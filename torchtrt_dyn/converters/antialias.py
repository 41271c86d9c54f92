"""Antialiased interpolation: a filter that widens with the step, with weights that sum to one."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch.fx import Node

from .._compat import trt
from ..dispatch.registry import converter
from ..graph.nodes import result_dtype
from ..network.builder import Builder
from ..network.tensor import Op, Tensor, Unary
from ..shapes.dim import Size, ceil_divide, equal, less, maximum, minimum
from ..shapes.real import Real
from .resize import cubic_far, cubic_near, output_sizes

aten = torch.ops.aten
SUM = trt.ReduceOperation.SUM

_CUBIC_COEFFICIENT = -0.5  # Pillow's, which PyTorch follows only here.


def _is_float(node: Node) -> bool:
    return result_dtype(node).is_floating_point


@converter(
    aten._upsample_bilinear2d_aa.vec,
    aten._upsample_bicubic2d_aa.vec,
    when=_is_float,
    covers="interpolate (linear, cubic) with antialias",
)
def antialiased(
    net: Builder,
    x: Tensor,
    output_size: Sequence[Size] | None,
    align_corners: bool,
    factors: Sequence[float] | None,
) -> Tensor:
    sizes = output_sizes(net, x, output_size, factors)
    return antialiased_to_size(net, x, sizes, align_corners, *(factors or ()))


@converter(
    aten._upsample_bilinear2d_aa.default,
    aten._upsample_bicubic2d_aa.default,
    when=_is_float,
    covers="interpolate (linear, cubic) with antialias",
)
def antialiased_to_size(
    net: Builder,
    x: Tensor,
    output_size: Sequence[Size],
    align_corners: bool,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Tensor:
    radius = 2 if "bicubic" in str(net.node.target) else 1
    wide = net.cast(x, torch.float32)
    sizes = output_sizes(net, x, output_size, None)
    for axis, m, factor in zip((2, 3), sizes, (scales_h, scales_w), strict=True):
        n = x.shape[axis]
        ratio = ((n - 1) * less(1, m), maximum(m - 1, 1)) if align_corners else (n, m)
        step = net.scalar(Real(np.divide, ratio), torch.float32)
        widest = maximum(ceil_divide(*ratio), 1)
        if factor and not align_corners:
            step = net.where(net.scalar(equal(n, m), torch.bool), step, 1 / factor)
            widest = math.ceil(1 / factor)
        taps = minimum(2 * radius * widest + 1, n)
        wide = _filter(net, wide, axis, m, step, radius, taps)
    return net.cast(wide, x.dtype)


def _filter(
    net: Builder, x: Tensor, axis: int, m: Size, step: Tensor, radius: int, taps: Size
) -> Tensor:
    n, width = x.shape[axis], net.combine(Op.MAX, step, 1)
    centre = (net.reshape(net.arange(m, torch.float32), (m, 1)) + 0.5) * step
    first = net.clamp(net.unary(Unary.FLOOR, centre - width * radius + 0.5), 0, n - taps)
    at = first + net.arange(taps, torch.float32)
    d = net.combine(Op.MIN, net.unary(Unary.ABS, at + 0.5 - centre) / width, radius)
    a = _CUBIC_COEFFICIENT
    weights = 1 - d if radius == 1 else net.where(d < 1, cubic_near(d, a), cubic_far(d, a))
    weights = weights / net.reshape(net.reduce(SUM, weights, 1), (m, 1))
    weights = net.reshape(weights, (m, taps, *[1] * (x.rank - axis - 1)))
    # A NaN outside the filter would survive a weight of 0.
    is_inside = (centre - width * radius - 0.5 < at) & ~(at > centre + width * radius - 0.5)
    shares = net.gather(x, axis, net.cast(at, torch.int32)) * weights
    return net.reduce(SUM, net.where(net.reshape(is_inside, weights.shape), shares, 0), axis + 1)
