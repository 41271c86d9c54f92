"""Conditions that an operator depends on, and that PyTorch does not record."""

from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.fx import Node

from ..._compat import guard_or_false
from ...graph.families import SPLITS
from ...graph.nodes import arguments, expression_of, model_frame, tensors_of, traced
from .origins import Guard, Origin

aten = torch.ops.aten


def implied_by(node: Node) -> Iterator[Guard]:
    packet = getattr(node.target, "overloadpacket", None)
    if packet in (aten.squeeze, aten.squeeze_, aten.squeeze_copy):
        yield from _squeezed(node)
    elif node.target is aten.narrow.default:
        yield from _narrowed(node)
    elif node.target is aten.cross.default and arguments(node)["dim"] is None:
        yield from _crossed(node)
    elif node.target in SPLITS:
        yield from _split(node)


def _squeezed(node: Node) -> Iterator[Guard]:
    (x,) = tensors_of(node.all_input_nodes[0])
    dims: Any = node.args[1] if len(node.args) > 1 else range(x.ndim)
    for dim in [dims] if isinstance(dims, int) else dims:
        if x.ndim and isinstance(x.shape[dim], torch.SymInt):
            yield Guard(sympy.Ne(expression_of(x.shape[dim]), 1), Origin.CHOICE, model_frame(node))


def _narrowed(node: Node) -> Iterator[Guard]:
    """`narrow` is a view, which PyTorch turns into a slice, and a slice clamps its bounds."""
    given: dict[str, Any] = {name: traced(value) for name, value in arguments(node).items()}
    sizes = given["input"].shape[given["dim"]], given["start"], given["length"]
    n, start, length = map(expression_of, sizes)
    first = start + n if guard_or_false(given["start"] < 0) else start
    for condition in (first >= 0, length >= 0, first + length <= n):
        yield Guard(condition, Origin.PRECONDITION, model_frame(node), "narrow")


def _crossed(node: Node) -> Iterator[Guard]:
    """With no `dim`, it takes the first axis of length 3."""
    for n in map(expression_of, tensors_of(node.all_input_nodes[0])[0].shape):
        if n == 3:
            return
        if n.free_symbols:
            yield Guard(sympy.Ne(n, 3), Origin.CHOICE, model_frame(node))


def _split(node: Node) -> Iterator[Guard]:
    """The number of pieces is fixed, and matters also where it changes only at a length of 1."""
    given: dict[str, Any] = {name: traced(value) for name, value in arguments(node).items()}
    n, count = given["input"].shape[given["dim"]], len(tensors_of(node))
    size = (n + chunks - 1) // chunks if (chunks := given.get("chunks")) else given["split_size"]
    # An empty axis makes empty pieces.
    n, size, filled = map(expression_of, (n, size, torch.sym_max(n, 1)))
    for condition in ((count - 1) * size < filled, n <= count * size):
        if condition.free_symbols:
            yield Guard(condition, Origin.CHOICE, model_frame(node))
