"""Padding: a window that starts before its tensor, and a rule for what lies outside."""

from collections.abc import Sequence

import torch

from .._compat import trt
from ..dispatch.registry import converter
from ..network.builder import CLAMP, FILL, REFLECT, STRICT, WRAP, Builder
from ..network.tensor import Number, Tensor
from ..shapes.dim import Size, at_most, less, maximum, minimum

aten = torch.ops.aten


@converter(aten.constant_pad_nd.default, covers="pad (constant)")
def constant_pad(net: Builder, x: Tensor, pad: Sequence[Size], value: Number = 0) -> Tensor:
    for n, before, after in zip(reversed(x.shape), pad[::2], pad[1::2], strict=False):
        kept = n + minimum(before, 0) + minimum(after, 0)
        net.require(at_most(0, kept), "a negative amount must not crop more than its axis")
    return _pad(net, x, pad, FILL, value)


@converter(
    aten.reflection_pad1d.default,
    aten.reflection_pad2d.default,
    aten.reflection_pad3d.default,
    covers="pad (reflect)",
)
def reflection_pad(net: Builder, x: Tensor, padding: Sequence[Size]) -> Tensor:
    for n, amount in _lengths_and_amounts(x, padding):
        net.require(less(amount, n), "a reflection must be narrower than its axis")
    return _not_empty(net, _pad(net, x, padding, REFLECT), padding)


@converter(
    aten.replication_pad1d.default,
    aten.replication_pad2d.default,
    aten.replication_pad3d.default,
    covers="pad (replicate)",
)
def replication_pad(net: Builder, x: Tensor, padding: Sequence[Size]) -> Tensor:
    return _not_empty(net, _pad(net, _not_empty(net, x, padding), padding, CLAMP), padding)


@converter(aten._pad_circular.default, covers="pad (circular)")
def circular_pad(net: Builder, x: Tensor, pad: Sequence[Size]) -> Tensor:
    for n, amount in _lengths_and_amounts(x, pad):
        net.require(at_most(amount, n), "circular padding cannot wrap more than once")
    # Unlike the other modes, this one crops first and then reads only what is left.
    x = _pad(net, x, [minimum(amount, 0) for amount in pad], STRICT)
    return _pad(net, x, [maximum(amount, 0) for amount in pad], WRAP)


def _pad(
    net: Builder, x: Tensor, pad: Sequence[Size], outside: trt.SampleMode, fill: Number = 0
) -> Tensor:
    """`pad` holds a (before, after) pair per axis, from the last axis backwards."""
    pad = [*pad, *[0] * (2 * x.rank - len(pad))]
    before, after = pad[-2::-2], pad[::-2]
    size = [a + n + b for a, n, b in zip(before, x.shape, after, strict=True)]
    return net.window(x, start=[-a for a in before], size=size, outside=outside, fill=fill)


def _lengths_and_amounts(x: Tensor, pad: Sequence[Size]) -> list[tuple[Size, Size]]:
    return [(x.shape[-1 - i // 2], amount) for i, amount in enumerate(pad)]


def _not_empty(net: Builder, x: Tensor, pad: Sequence[Size]) -> Tensor:
    lengths = x.shape[-len(pad) // 2 :]
    for n in lengths:
        net.require(less(0, n), "the padded axes must not be empty, before or after")
    net.require(less(0, x.shape[-len(lengths) - 1]), "there must be a channel")
    return x
