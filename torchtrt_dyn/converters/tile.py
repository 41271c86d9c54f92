"""Operators that repeat a tensor."""

from collections.abc import Sequence
from math import prod

import torch

from ..builder import WRAP, Builder, Tensor
from ..dim import Size, always_equal, maximum, minimum
from ..registry import converter

aten = torch.ops.aten


@converter(aten.repeat.default)
def repeat(net: Builder, x: Tensor, repeats: Sequence[Size]) -> Tensor:
    """tile, repeat"""
    x = _with_rank(net, x, len(repeats))
    return net.window(x, size=[n * k for n, k in zip(x.shape, repeats, strict=True)], outside=WRAP)


@converter(aten.repeat_interleave.self_int)
def repeat_interleave(
    net: Builder, x: Tensor, repeats: Size, dim: int | None = None, output_size: Size | None = None
) -> Tensor:
    """repeat_interleave by a number"""
    shape = x.shape if dim is not None and x.rank else (prod(x.shape),)
    axis = (dim or 0) % len(shape)
    before, n, after = shape[:axis], shape[axis], shape[axis + 1 :]
    x = net.reshape(x, (prod(before) * n, 1, prod(after)))
    x = net.window(x, size=(x.shape[0], repeats, x.shape[2]), stride=(1, 0, 1))
    return net.reshape(x, (*before, n * repeats, *after))


@converter(aten.expand.default)
def expand(net: Builder, x: Tensor, size: Sequence[Size], implicit: bool = False) -> Tensor:
    """expand, expand_as, broadcast_to"""
    x = _with_rank(net, x, len(size))
    size = [n if always_equal(m, -1) else m for n, m in zip(x.shape, size, strict=True)]
    # An axis of length 1 stands still, also where only the run shows that it is 1.
    stride = [
        1 if always_equal(n, m) else minimum(maximum(n - 1, 0), 1)
        for n, m in zip(x.shape, size, strict=True)
    ]
    return net.window(x, size=size, stride=stride)


def _with_rank(net: Builder, x: Tensor, rank: int) -> Tensor:
    return net.reshape(x, (1,) * (rank - x.rank) + x.shape)
