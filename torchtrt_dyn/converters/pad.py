"""Padding: a window that starts before its tensor, and a rule for what lies outside."""

from collections.abc import Sequence

import torch

from .._compat import trt
from ..builder import CLAMP, FILL, REFLECT, STRICT, WRAP, Builder, Tensor
from ..dim import Size, maximum, minimum
from ..registry import converter

aten = torch.ops.aten


@converter(aten.constant_pad_nd.default)
def constant_pad(net: Builder, x: Tensor, pad: Sequence[Size], value: Size | float = 0) -> Tensor:
    """pad (constant)"""
    return _pad(net, x, pad, FILL, value)


@converter(
    aten.reflection_pad1d.default, aten.reflection_pad2d.default, aten.reflection_pad3d.default
)
def reflection_pad(net: Builder, x: Tensor, padding: Sequence[Size]) -> Tensor:
    """pad (reflect)"""
    return _pad(net, x, padding, REFLECT)


@converter(
    aten.replication_pad1d.default, aten.replication_pad2d.default, aten.replication_pad3d.default
)
def replication_pad(net: Builder, x: Tensor, padding: Sequence[Size]) -> Tensor:
    """pad (replicate)"""
    return _pad(net, x, padding, CLAMP)


@converter(aten._pad_circular.default)
def circular_pad(net: Builder, x: Tensor, pad: Sequence[Size]) -> Tensor:
    """pad (circular)"""
    # Unlike the other modes, this one crops first and then reads only what is left.
    x = _pad(net, x, [minimum(amount, 0) for amount in pad], STRICT)
    return _pad(net, x, [maximum(amount, 0) for amount in pad], WRAP)


def _pad(
    net: Builder, x: Tensor, pad: Sequence[Size], outside: trt.SampleMode, fill: Size | float = 0
) -> Tensor:
    """`pad` holds a (before, after) pair per axis, from the last axis backwards."""
    pad = [*pad, *[0] * (2 * x.rank - len(pad))]
    before, after = pad[-2::-2], pad[::-2]
    size = [a + n + b for a, n, b in zip(before, x.shape, after, strict=True)]
    return net.window(x, start=[-a for a in before], size=size, outside=outside, fill=fill)
