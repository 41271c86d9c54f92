"""Python's float arithmetic on sizes, and the ways back to an integer."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from .._compat import sym_sqrt_operator
from ..dispatch.registry import converter, is_claimed
from ..graph.nodes import is_float, is_size
from ..network.builder import Builder
from ..network.rounding import to_integer
from ..shapes.dim import Size
from ..shapes.real import CEIL, FLOOR, ROUND, TRUNC, Operand, Real, Rounding

aten = torch.ops.aten

_FUNCTIONS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.pow: np.power,
    torch.sym_min: np.minimum,
    torch.sym_max: np.maximum,
    sym_sqrt_operator: np.sqrt,
}
_ROUNDINGS: dict[Any, Rounding] = {
    math.floor: FLOOR,
    math.ceil: CEIL,
    math.trunc: TRUNC,
    torch.sym_int: TRUNC,
    round: ROUND,
}


def is_from_sizes(value: object) -> bool:
    """A float from `.item()` is not."""
    return is_size(value) or (
        is_float(value) and (not isinstance(value, Node) or is_claimed(value))
    )


def _has_such_operands(node: Node) -> bool:
    return all(is_from_sizes(value) for value in node.args if value is not None)


on_floats = partial(converter, when=lambda node: is_float(node) and _has_such_operands(node))


@on_floats(*_FUNCTIONS, covers="the same with floats; a / b, sqrt")
def calculate(net: Builder, *operands: Operand) -> Real:
    if net.node.target is operator.pow and isinstance(operands[1], float) and operands[1] == 0.5:
        return Real(np.sqrt, operands[:1])
    return Real(_FUNCTIONS[net.node.target], operands)


@on_floats(torch.sym_float, covers="float(a)")
def sym_float(net: Builder, a: Operand) -> Operand:
    return a


@on_floats(operator.neg, covers="-a")
def negate(net: Builder, a: Operand) -> Real:
    return Real(np.subtract, (0, a))


@on_floats(operator.abs, covers="abs(a)")
def absolute(net: Builder, a: Operand) -> Real:
    return Real(np.maximum, (a, negate(net, a)))


@converter(
    *_ROUNDINGS,
    when=lambda node: is_size(node) and _has_such_operands(node),
    covers="floor, ceil, trunc, int, round",
)
def round_(net: Builder, a: Operand, digits: None = None) -> Size:
    return to_integer(net, a, _ROUNDINGS[net.node.target])
