"""Comparing sizes. A condition is a size that is 0 or 1."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from ..builder import Builder
from ..dim import Size, at_most, choose, less, maximum
from ..nodes import is_condition, is_size
from ..real import CEIL, FLOOR, Operand, Real
from ..registry import converter
from .floats import is_from_sizes

# Each is asked of the difference's floor and its ceiling, which for integers are the same.
_COMPARISONS: dict[Any, Callable[[Size, Size], Size]] = {
    operator.lt: lambda low, high: less(low, 0),
    operator.le: lambda low, high: at_most(high, 0),
    operator.gt: lambda low, high: less(0, high),
    operator.ge: lambda low, high: at_most(0, low),
    operator.eq: lambda low, high: at_most(0, low) * at_most(high, 0),
    operator.ne: lambda low, high: 1 - at_most(0, low) * at_most(high, 0),
}


def _on_conditions(node: Node) -> bool:
    return all(map(is_condition, node.args))


@converter(*_COMPARISONS, when=lambda node: all(map(is_from_sizes, node.args)))
def compare(net: Builder, a: Operand, b: Operand) -> Size:
    """< <= > >= == !="""
    if isinstance(a, Size) and isinstance(b, Size):
        return _COMPARISONS[net.node.target](a - b, a - b)
    gap = Real(np.subtract, (a, b))
    return _COMPARISONS[net.node.target](net.to_integer(gap, FLOOR), net.to_integer(gap, CEIL))


@converter(operator.and_, when=_on_conditions)
def and_(net: Builder, a: Size, b: Size) -> Size:
    """a & b"""
    return a * b


@converter(operator.or_, when=_on_conditions)
def or_(net: Builder, a: Size, b: Size) -> Size:
    """a | b"""
    return maximum(a, b)


@converter(torch.sym_not, when=_on_conditions)
def sym_not(net: Builder, a: Size) -> Size:
    """not a"""
    return 1 - a


@converter(torch.sym_ite, when=lambda node: is_size(node) or is_condition(node))
def sym_ite(net: Builder, condition: Size, then: Size, otherwise: Size) -> Size:
    """a if condition else b"""
    return choose(condition, then, otherwise)


@converter(torch.ops.aten._assert_scalar.default)
def assert_scalar(net: Builder, condition: Size, message: str) -> list[Size]:
    """a guard, under enforce_guards()"""
    net.require(condition, message)
    return []
