"""Comparing sizes. A condition is a size that is 0 or 1."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from ..dispatch.registry import converter
from ..graph.nodes import is_condition, is_size
from ..network import rounding
from ..network.builder import Builder
from ..shapes.dim import Size, at_most, bounds, choose, clamp, less, maximum, minimum
from ..shapes.intervals import INT64
from ..shapes.real import CEIL, FLOOR, Operand, Real
from .size_floats import is_from_sizes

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


@converter(
    *_COMPARISONS, when=lambda node: all(map(is_from_sizes, node.args)), covers="< <= > >= == !="
)
def compare(net: Builder, a: Operand, b: Operand) -> Size:
    if isinstance(a, Size) and isinstance(b, Size):
        return _COMPARISONS[net.node.target](a - b, a - b)
    gap = Real(np.subtract, (a, b))
    return _COMPARISONS[net.node.target](
        rounding.to_integer(net, gap, FLOOR), rounding.to_integer(net, gap, CEIL)
    )


@converter(operator.and_, when=_on_conditions, covers="a & b")
def and_(net: Builder, a: Size, b: Size) -> Size:
    return minimum(a, b)


@converter(operator.or_, when=_on_conditions, covers="a | b")
def or_(net: Builder, a: Size, b: Size) -> Size:
    return maximum(a, b)


@converter(torch.sym_not, when=_on_conditions, covers="not a")
def sym_not(net: Builder, a: Size) -> Size:
    return 1 - a


@converter(
    torch.sym_ite,
    when=lambda node: is_size(node) or is_condition(node),
    covers="a if condition else b",
)
def sym_ite(net: Builder, condition: Size, then: Size, otherwise: Size) -> Size:
    """Without the clamp, the builder can stall on nested choices."""
    ends = *bounds(then), *bounds(otherwise)
    low, high = max(min(ends), INT64.lower), min(max(ends), INT64.upper)
    return clamp(choose(condition, then, otherwise), low, high)


@converter(torch.ops.aten._assert_scalar.default, covers="a guard")
def assert_scalar(net: Builder, condition: Size, message: str) -> list[Size]:
    net.require(condition, message)
    return []
