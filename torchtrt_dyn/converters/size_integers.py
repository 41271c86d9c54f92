"""Reading sizes, and Python's integer arithmetic on them."""

import operator
from collections.abc import Sequence
from functools import partial
from math import prod

import torch
from torch.fx import Node

from .._compat import pytree
from ..dispatch.registry import converter
from ..graph.nodes import is_size, traced
from ..network.builder import Builder
from ..network.quotients import quotient
from ..network.tensor import Tensor
from ..shapes.dim import Size, at_most, bounds, choose, maximum, minimum

aten = torch.ops.aten


def _has_integer_operands(node: Node) -> bool:
    return all(map(is_size, pytree.tree_leaves((node, node.args))))


# The same Python operators also act on floats: see `size_floats`.
on_integers = partial(converter, when=_has_integer_operands)


@converter(aten.sym_size.int, covers="x.shape[i]")
def sym_size(net: Builder, x: Tensor, dim: int) -> Size:
    return x.shape[dim]


@converter(aten.sym_numel.default, covers="x.numel()")
def sym_numel(net: Builder, x: Tensor) -> Size:
    return prod(x.shape)


@on_integers(operator.add, covers="a + b")
def add(net: Builder, a: Size, b: Size) -> Size:
    return a + b


@on_integers(operator.sub, covers="a - b")
def subtract(net: Builder, a: Size, b: Size) -> Size:
    return a - b


@on_integers(operator.mul, covers="a * b")
def multiply(net: Builder, a: Size, b: Size) -> Size:
    return a * b


@on_integers(operator.floordiv, covers="a // b")
def floor_divide(net: Builder, a: Size, b: Size) -> Size:
    return quotient(a, b, traced(net.node))


@on_integers(operator.mod, covers="a % b")
def modulo(net: Builder, a: Size, b: Size) -> Size:
    return a % b


@on_integers(operator.neg, covers="-a")
def negate(net: Builder, a: Size) -> Size:
    return -a


@on_integers(operator.abs, covers="abs(a)")
def absolute(net: Builder, a: Size) -> Size:
    return maximum(a, -a)


@on_integers(operator.pow, covers="a ** b")
def power(net: Builder, a: Size, b: Size) -> Size:
    if isinstance(b, int):
        return prod([a] * b)
    net.require(at_most(0, b), "the exponent must not be negative")
    # One factor for each bit of the exponent. Where a factor does not fit, no result would.
    factors = [(bit, prod([a] * bit)) for bit in (1, 2, 4, 8, 16, 32) if bit <= bounds(b).upper]
    return prod(choose(b // bit % 2, f, 1) for bit, f in factors if bounds(f).lower < 2**63)


def _masks_low_bits(node: Node) -> bool:
    masks = [max(n, ~n) for n in node.args if type(n) is int]
    return _has_integer_operands(node) and any(not mask & (mask + 1) for mask in masks)


@converter(operator.and_, when=_masks_low_bits, covers="a & 7, a & ~7")
def bitwise_and(net: Builder, a: Size, b: Size) -> Size:
    size, mask = (b, a) if type(net.node.args[0]) is int else (a, b)
    assert isinstance(mask, int)
    return size % (mask + 1) if mask >= 0 else size // -mask * -mask


@on_integers(torch.sym_min, covers="min(a, b)")
def sym_min(net: Builder, a: Size, b: Size) -> Size:
    return minimum(a, b)


@on_integers(torch.sym_max, covers="max(a, b)")
def sym_max(net: Builder, a: Size, b: Size) -> Size:
    return maximum(a, b)


@on_integers(torch.sym_sum, covers="sum(sizes)")
def sym_sum(net: Builder, *terms: Size | Sequence[Size]) -> Size:
    total: Size = sum(pytree.tree_leaves(terms))
    return total
