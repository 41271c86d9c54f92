"""Tensors that are made from sizes alone. PyTorch folds the static ones before conversion."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.fx import Node

from ..dispatch.registry import converter
from ..graph.nodes import is_dynamic, is_size, result_dtype
from ..network.builder import Builder
from ..network.rounding import to_integer
from ..network.tensor import Number, Tensor
from ..shapes.dim import Size, always_equal, at_most, maximum
from ..shapes.real import CEIL, Real
from .size_floats import is_from_sizes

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


def _counts_in_floats(node: Node) -> bool:
    is_plain = all(map(is_from_sizes, node.args)) and not all(map(is_size, node.args))
    return is_dynamic(node.args) and is_plain


@converter(aten.arange.start_step, when=_counts_in_floats, covers="arange with floats")
def arange_of_floats(
    net: Builder, start: Number, end: Number, step: Number = 1, **_: object
) -> Tensor:
    count = to_integer(net, Real(np.divide, (Real(np.subtract, (end, start)), step)), CEIL)
    net.require(at_most(0, count), "the step must lead from the start to the end")
    dtype = result_dtype(net.node)
    wide = torch.float32 if dtype.is_floating_point else torch.int64
    return net.cast(net.arange(maximum(count, 0), wide) * step + start, dtype)
