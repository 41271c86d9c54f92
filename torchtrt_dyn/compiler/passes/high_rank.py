"""Reshape, permute, reshape: the detour may have more axes than TensorRT holds, yet needs few."""

import operator
from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import torch
from torch.fx import Graph, Node

from ...graph.editing import erase_unused, insert_before
from ...graph.nodes import tensors_of, traced
from ...network.builder import MAX_RANK

aten = torch.ops.aten
RESHAPE = aten._reshape_copy.default


def merge_high_rank_axes(graph: Graph) -> None:
    for end in graph.find_nodes(op="call_function", target=RESHAPE):
        last = end.all_input_nodes[0]
        if _rank(end) <= MAX_RANK < _rank(last) and (detour := _trace_back(last)):
            start, order = detour
            end.replace_input_with(last, _rearrange(start, order, end))
            erase_unused(last)


def _rank(node: Node) -> int:
    return max((tensor.ndim for tensor in tensors_of(node)), default=0)


def _trace_back(node: Node) -> tuple[Node, list[int]] | None:
    """The reshape that began the detour, and all permutations since as one."""
    order = list(range(_rank(node)))
    while node.target in (aten.permute.default, aten.clone.default):
        if node.target is aten.permute.default:
            dims: Any = node.args[1]
            order = [dims[axis] % len(order) for axis in order]
        node = node.all_input_nodes[0]
    return (node, order) if node.target is RESHAPE else None


def _rearrange(start: Node, order: Sequence[int], anchor: Node) -> Node:
    x = start.all_input_nodes[0]
    while x.target is RESHAPE and _rank(x) > MAX_RANK:
        x = x.all_input_nodes[0]
    (example,) = tensors_of(start)
    sizes: Any = start.args[1]
    current = [axis for axis, size in enumerate(sizes) if size != 1]
    wanted = [axis for axis in order if axis in current]
    while current != wanted:
        step = _next_order(current, wanted)
        after = _runs(current, step)
        before = sorted(after, key=lambda run: current.index(run[0]))
        shape = [_product([sizes[axis] for axis in run], anchor) for run in before]
        merged = example.new_empty([prod(example.shape[axis] for axis in run) for run in before])
        dims = [before.index(run) for run in after]
        x = insert_before(anchor, RESHAPE, x, shape, value=merged)
        x = insert_before(anchor, aten.permute.default, x, dims, value=merged.permute(dims))
        current = step
    return x


def _next_order(current: list[int], wanted: list[int]) -> list[int]:
    """As many of the wanted axes first as one permutation can bring there."""
    steps = (
        wanted[:count] + [axis for axis in current if axis not in wanted[:count]]
        for count in range(len(wanted), 0, -1)
    )
    return next(step for step in steps if len(_runs(current, step)) <= MAX_RANK)


def _runs(current: list[int], order: list[int]) -> list[list[int]]:
    """`order`, cut into groups of axes that are neighbours in `current` too."""
    runs: list[list[int]] = []
    for axis in order:
        if runs and current.index(axis) == current.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _product(sizes: list[Any], anchor: Node) -> Any:
    def multiply(a: Any, b: Any) -> Any:
        value = operator.mul(traced(a), traced(b))
        return (
            value
            if isinstance(value, int)
            else insert_before(anchor, operator.mul, a, b, value=value)
        )

    return -1 if -1 in sizes else reduce(multiply, sizes)
