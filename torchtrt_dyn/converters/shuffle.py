"""Operators that trade channels for pixels, or reorder channels.

Each merges the axes that it leaves alone, to stay within TensorRT's rank at any input rank.
"""

from math import prod

import torch

from ..dispatch.registry import converter
from ..network.builder import Builder
from ..network.tensor import Tensor
from ..shapes.dim import Size, equal

aten = torch.ops.aten


@converter(aten.pixel_shuffle.default, covers="pixel_shuffle")
def pixel_shuffle(net: Builder, x: Tensor, r: int) -> Tensor:
    *lead, c, h, w = x.shape
    net.require(equal(c % r**2, 0), "the square of the factor must divide the channels")
    x = net.reshape(x, (prod(lead), c // r**2, r, r, h, w), then_permute=(0, 1, 4, 2, 5, 3))
    return net.reshape(x, (*lead, c // r**2, h * r, w * r))


@converter(aten.pixel_unshuffle.default, covers="pixel_unshuffle")
def pixel_unshuffle(net: Builder, x: Tensor, r: int) -> Tensor:
    *lead, c, h, w = x.shape
    net.require(equal(h % r + w % r, 0), "the factor must divide the height and the width")
    x = net.reshape(x, (prod(lead), c, h // r, r, w // r, r), then_permute=(0, 1, 3, 5, 2, 4))
    return net.reshape(x, (*lead, c * r**2, h // r, w // r))


@converter(
    aten.channel_shuffle.default, aten.native_channel_shuffle.default, covers="channel_shuffle"
)
def channel_shuffle(net: Builder, x: Tensor, groups: Size) -> Tensor:
    b, c, *rest = x.shape
    net.require(equal(c % groups, 0), "the number of groups must divide the channels")
    x = net.reshape(x, (b, groups, c // groups, prod(rest)), then_permute=(0, 2, 1, 3))
    return net.reshape(x, (b, c, *rest))
