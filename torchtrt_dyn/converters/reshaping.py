"""The same elements under another shape."""

from collections.abc import Sequence
from math import prod

import torch

from ..dispatch.registry import converter
from ..graph.nodes import tensors_of
from ..network.builder import Builder, with_axis
from ..network.quotients import quotient
from ..network.tensor import Tensor
from ..shapes.dim import Size, always_equal, less, maximum

aten = torch.ops.aten


# Stock's decomposition of `view` must stay: PyTorch retraces a view against strides that the
# decompositions before it have changed.
@converter(aten._reshape_copy.default, covers="view, reshape, flatten")
def reshape(net: Builder, x: Tensor, size: Sequence[Size]) -> Tensor:
    shape = list(size)
    for axis, n in enumerate(size):
        if always_equal(n, -1):
            shape[axis] = _inferred(net, axis, prod(x.shape), prod(with_axis(size, axis)))
    return net.reshape(x, shape)


def _inferred(net: Builder, axis: int, total: Size, others: Size) -> Size:
    """A -1 would hide a static size from TensorRT, and fails on an empty tensor."""
    net.require(less(0, others), "a size of -1 cannot be inferred beside a size of 0")
    (example,) = tensors_of(net.node)
    if isinstance(static := example.shape[axis], int):
        return static
    return quotient(total, maximum(others, 1), static)


@converter(aten.permute.default, covers="permute, transpose, movedim")
def permute(net: Builder, x: Tensor, dims: Sequence[int]) -> Tensor:
    return net.permute(x, dims)


@converter(aten.unsqueeze.default, covers="unsqueeze")
def unsqueeze(net: Builder, x: Tensor, dim: int) -> Tensor:
    axis = dim % (x.rank + 1)
    return net.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@converter(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, covers="squeeze")
def squeeze(net: Builder, x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    (example,) = tensors_of(net.node.all_input_nodes[0])
    dims = range(x.rank) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = {axis % x.rank for axis in dims} if x.rank else set()
    gone = {axis for axis in axes if isinstance(n := example.shape[axis], int) and n == 1}
    return net.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in gone])


@converter(aten.clone.default, covers="clone, contiguous")
def clone(net: Builder, x: Tensor, memory_format: torch.memory_format | None = None) -> Tensor:
    return x


@converter(aten.cat.default, covers="cat, stack")
def cat(net: Builder, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    (example,) = tensors_of(net.node)
    # A 1-D empty tensor may stand among tensors of any rank.
    parts = [net.cast(x, example.dtype) for x in tensors if x.rank == example.ndim]
    filled = [x for x in parts if not always_equal(x.shape[dim], 0)]
    return net.concat(filled or parts[:1], dim)
