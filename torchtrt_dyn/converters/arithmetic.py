"""Reading sizes, and Python's integer arithmetic on them."""

import operator
from collections.abc import Sequence
from functools import partial
from math import prod

import torch
from torch.fx import Node

from .._compat import pytree
from ..builder import Builder
from ..dim import Size, at_most, bounds, choose, maximum, minimum
from ..nodes import is_size
from ..registry import converter
from ..tensor import Tensor

aten = torch.ops.aten


def _has_integer_operands(node: Node) -> bool:
    return all(map(is_size, pytree.tree_leaves((node, node.args))))


# The same Python operators also act on floats: see `floats`.
on_integers = partial(converter, when=_has_integer_operands)


@converter(aten.sym_size.int)
def sym_size(net: Builder, x: Tensor, dim: int) -> Size:
    """x.shape[i]"""
    return x.shape[dim]


@converter(aten.sym_numel.default)
def sym_numel(net: Builder, x: Tensor) -> Size:
    """x.numel()"""
    return prod(x.shape)


@on_integers(operator.add)
def add(net: Builder, a: Size, b: Size) -> Size:
    """a + b"""
    return a + b


@on_integers(operator.sub)
def subtract(net: Builder, a: Size, b: Size) -> Size:
    """a - b"""
    return a - b


@on_integers(operator.mul)
def multiply(net: Builder, a: Size, b: Size) -> Size:
    """a * b"""
    return a * b


@on_integers(operator.floordiv)
def floor_divide(net: Builder, a: Size, b: Size) -> Size:
    """a // b"""
    return a // b


@on_integers(operator.mod)
def modulo(net: Builder, a: Size, b: Size) -> Size:
    """a % b"""
    return a % b


@on_integers(operator.neg)
def negate(net: Builder, a: Size) -> Size:
    """-a"""
    return -a


@on_integers(operator.abs)
def absolute(net: Builder, a: Size) -> Size:
    """abs(a)"""
    return maximum(a, -a)


@on_integers(operator.pow)
def power(net: Builder, a: Size, b: Size) -> Size:
    """a ** b"""
    if isinstance(b, int):
        return prod([a] * b)
    net.require(at_most(0, b), "the exponent must not be negative")
    # One factor for each bit of the exponent. Where a factor does not fit, no result would.
    factors = [(bit, prod([a] * bit)) for bit in (1, 2, 4, 8, 16, 32) if bit <= bounds(b).upper]
    return prod(choose(b // bit % 2, f, 1) for bit, f in factors if bounds(f).lower < 2**63)


@on_integers(torch.sym_min)
def sym_min(net: Builder, a: Size, b: Size) -> Size:
    """min(a, b)"""
    return minimum(a, b)


@on_integers(torch.sym_max)
def sym_max(net: Builder, a: Size, b: Size) -> Size:
    """max(a, b)"""
    return maximum(a, b)


@on_integers(torch.sym_sum)
def sym_sum(net: Builder, *terms: Size | Sequence[Size]) -> Size:
    """sum(sizes)"""
    total: Size = sum(pytree.tree_leaves(terms))
    return total
