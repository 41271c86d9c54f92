"""The matrix products that stock's converters get wrong. They keep the others."""

from math import prod

import torch
from torch.fx import Node

from ..graph.nodes import tensors_of
from ..network.builder import Builder
from ..network.tensor import Tensor
from ..shapes.dim import always_equal
from .promotion import computing

aten = torch.ops.aten


def _is_unusual(node: Node) -> bool:
    a, b, *_ = operands = [x for source in node.all_input_nodes for x in tensors_of(source)] * 2
    is_empty = any(isinstance(n, int) and n == 0 for x in operands for n in x.shape)
    return is_empty or min(a.ndim, b.ndim) == 1


@computing(aten.matmul.default, when=_is_unusual, covers="matmul of a vector, or of nothing")
def matmul(net: Builder, a: Tensor, b: Tensor) -> Tensor:
    left, right = net.with_rank(a, max(a.rank, 2)), net.unsqueeze(b, 1) if b.rank == 1 else b
    if always_equal(prod(a.shape) * prod(b.shape), 0):
        stacks = [net.full(x.shape[:-2], 0, x.dtype) for x in (left, right)]
        product = net.full(
            (*(stacks[0] + stacks[1]).shape, left.shape[-2], right.shape[-1]), 0, a.dtype
        )
    else:
        product = net.matmul(left, right)
    *stack, rows, columns = product.shape
    return net.reshape(product, [*stack, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)])


@computing(aten.linear.default, when=_is_unusual, covers="linear of a vector, or of nothing")
def linear(net: Builder, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product = matmul(net, x, net.move_axis(weight, 0, -1))
    return product if bias is None else product + bias
