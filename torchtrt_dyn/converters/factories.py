"""Tensors that are made from sizes alone. PyTorch folds the static ones before conversion."""

from collections.abc import Sequence

import torch
from torch.fx import Node

from ..dispatch.registry import converter
from ..graph.nodes import is_dynamic, is_size, result_dtype
from ..network.builder import Builder
from ..network.tensor import Number, Tensor
from ..shapes.dim import Size, always_equal, at_most, maximum

aten = torch.ops.aten


def _is_dynamic(node: Node) -> bool:
    return is_dynamic(node.args)


@converter(aten.full.default, when=_is_dynamic, covers="full, zeros, ones")
def full(net: Builder, size: Sequence[Size], fill_value: Number, **_: object) -> Tensor:
    return net.broadcast(net.scalar(fill_value, result_dtype(net.node), len(size)), size)


@converter(aten.empty.memory_format, when=_is_dynamic, covers="empty")
def empty(net: Builder, size: Sequence[Size], **_: object) -> Tensor:
    return full(net, size, 0)


@converter(aten.scalar_tensor.default, when=_is_dynamic, covers="torch.tensor(size)")
def scalar_tensor(net: Builder, value: Number, **_: object) -> Tensor:
    return full(net, (), value)


def _counts_in_integers(node: Node) -> bool:
    return is_dynamic(node.args) and all(map(is_size, node.args))


@converter(aten.arange.start_step, when=_counts_in_integers, covers="arange")
def arange(net: Builder, start: Size, end: Size, step: Size = 1, **_: object) -> Tensor:
    net.require(at_most(0, (end - start) * step), "the step must lead from the start to the end")
    ramp = net.arange(maximum(-((start - end) // step), 0), torch.int64)
    ramp = ramp if always_equal(step, 1) else ramp * step
    return net.cast(ramp if always_equal(start, 0) else ramp + start, result_dtype(net.node))
