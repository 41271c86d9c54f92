"""Tensors that are made from sizes alone. PyTorch folds the static ones before conversion."""

from collections.abc import Sequence

import torch
from torch.fx import Node

from ..builder import Builder
from ..dim import Size, always_equal, at_most, maximum
from ..nodes import is_dynamic, is_size, result_dtype
from ..registry import converter
from ..tensor import Number, Tensor

aten = torch.ops.aten


def _is_dynamic(node: Node) -> bool:
    return is_dynamic(node.args)


@converter(aten.full.default, when=_is_dynamic)
def full(net: Builder, size: Sequence[Size], fill_value: Number, **_: object) -> Tensor:
    """full, zeros, ones"""
    return net.broadcast(net.scalar(fill_value, result_dtype(net.node), len(size)), size)


@converter(aten.empty.memory_format, when=_is_dynamic)
def empty(net: Builder, size: Sequence[Size], **_: object) -> Tensor:
    """empty"""
    return full(net, size, 0)


@converter(aten.scalar_tensor.default, when=_is_dynamic)
def scalar_tensor(net: Builder, value: Number, **_: object) -> Tensor:
    """torch.tensor(size)"""
    return full(net, (), value)


def _counts_in_integers(node: Node) -> bool:
    return is_dynamic(node.args) and all(map(is_size, node.args))


@converter(aten.arange.start_step, when=_counts_in_integers)
def arange(net: Builder, start: Size, end: Size, step: Size = 1, **_: object) -> Tensor:
    """arange"""
    net.require(at_most(0, (end - start) * step), "the step must lead from the start to the end")
    ramp = net.arange(maximum(-((start - end) // step), 0), torch.int64)
    ramp = ramp if always_equal(step, 1) else ramp * step
    return net.cast(ramp if always_equal(start, 0) else ramp + start, result_dtype(net.node))
