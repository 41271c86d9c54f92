"""Pads that the convolution or pooling after them can do by itself.

The pass only brings each such pad next to its user. The converter then asks `folded_sliding`, so a
graph holds no operator of ours if part of it is left to PyTorch.
"""

from itertools import zip_longest
from typing import Any

import torch
from torch.fx import Graph, Node

from ...graph.editing import erase_unused, insert_before
from ...graph.nodes import arguments, tensors_of, traced
from ...shapes.padding import folded_sliding, is_pad
from ...shapes.sliding import sliding_of

aten = torch.ops.aten


def bring_pads_to_their_users(graph: Graph) -> None:
    for user in [node for node in graph.nodes if sliding_of(node)]:
        source = user.all_input_nodes[0]
        if pad := _one_pad_for(source, user):
            user.replace_input_with(source, pad)
            if not folded_sliding(pad, user):
                user.replace_input_with(pad, source)
            erase_unused(pad)
            erase_unused(source)


def _one_pad_for(source: Node, user: Node) -> Node | None:
    """A new pad with the value of `source`, which may be several pads and unsqueezes."""
    if not tensors_of(source) or not (is_pad(source) or source.target is aten.unsqueeze.default):
        return None
    given = arguments(source)
    inner = _one_pad_for(given["input"], user)
    if is_pad(source):
        args = _merged(given, arguments(inner)) if inner else None
        args = args or (given["input"], given["pad"], given["value"])
    elif inner and tensors_of(inner.all_input_nodes[0]):
        args = _unsqueezed(arguments(inner), given["dim"], user)
    else:
        args = None
    pad = args and insert_before(user, aten.constant_pad_nd.default, *args, value=traced(source))
    if inner:
        erase_unused(inner)
    return pad or None


def _merged(outer: dict[str, Any], inner: dict[str, Any]) -> tuple[Any, ...] | None:
    pairs = list(zip_longest(outer["pad"], inner["pad"], fillvalue=0))
    amounts = [n for pair in pairs for n in pair]
    if outer["value"] != inner["value"] or any(isinstance(n, Node) or n < 0 for n in amounts):
        return None
    return inner["input"], [a + b for a, b in pairs], inner["value"]


def _unsqueezed(pad: dict[str, Any], dim: int, user: Node) -> tuple[Any, ...]:
    """Such as the batch axis that PyTorch adds for a convolution."""
    example = tensors_of(pad["input"])[0].unsqueeze(dim)
    x = insert_before(user, aten.unsqueeze.default, pad["input"], dim, value=example)
    behind = 2 * (example.ndim - 1 - dim % example.ndim)
    return x, [*pad["pad"][:behind], 0, 0, *pad["pad"][behind:]], pad["value"]
