"""Reading sizes, and Python's integer arithmetic on them."""

import operator
from collections.abc import Sequence
from functools import partial
from math import prod

import torch
from torch.fx import Node

from .._compat import pytree
from ..builder import Builder, Tensor
from ..dim import Size, maximum, minimum
from ..nodes import is_size
from ..registry import converter

aten = torch.ops.aten


def _has_integer_operands(node: Node) -> bool:
    return all(map(is_size, pytree.tree_leaves(node.args)))


def _has_natural_exponent(node: Node) -> bool:
    base, exponent = node.args
    return is_size(base) and isinstance(exponent, int) and exponent >= 0


# The same Python operators also act on floats, which stay with stock.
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


# Export writes a product of equal sizes as a power.
@converter(operator.pow, when=_has_natural_exponent)
def power(net: Builder, a: Size, exponent: int) -> Size:
    """a ** 2"""
    return prod([a] * exponent)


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
