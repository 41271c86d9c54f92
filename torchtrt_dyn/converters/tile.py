"""Operators that repeat a tensor."""

from collections.abc import Sequence
from math import prod

import torch

from ..dispatch.registry import converter
from ..network.builder import WRAP, Builder
from ..network.tensor import Tensor
from ..shapes.dim import Size, always_equal, at_most

aten = torch.ops.aten


@converter(aten.repeat.default, covers="tile, repeat")
def repeat(net: Builder, x: Tensor, repeats: Sequence[Size]) -> Tensor:
    x = net.with_rank(x, len(repeats))
    net.require(prod(at_most(0, k) for k in repeats), "no count may be negative")
    return net.window(x, size=[n * k for n, k in zip(x.shape, repeats, strict=True)], outside=WRAP)


@converter(aten.repeat_interleave.self_int, covers="repeat_interleave by a number")
def repeat_interleave(
    net: Builder, x: Tensor, repeats: Size, dim: int | None = None, output_size: Size | None = None
) -> Tensor:
    net.require(at_most(0, repeats), "the count must not be negative")
    shape = x.shape if dim is not None and x.rank else (prod(x.shape),)
    axis = (dim or 0) % len(shape)
    before, n, after = shape[:axis], shape[axis], shape[axis + 1 :]
    x = net.reshape(x, (prod(before) * n, 1, prod(after)))
    x = net.window(x, size=(x.shape[0], repeats, x.shape[2]), stride=(1, 0, 1))
    return net.reshape(x, (*before, n * repeats, *after))


@converter(aten.expand.default, covers="expand, expand_as, broadcast_to")
def expand(net: Builder, x: Tensor, size: Sequence[Size], implicit: bool = False) -> Tensor:
    x = net.with_rank(x, len(size))
    size = [n if always_equal(m, -1) else m for n, m in zip(x.shape, size, strict=True)]
    net.require(prod(at_most(0, n) for n in size), "no size may be negative")
    return net.broadcast(x, size)
