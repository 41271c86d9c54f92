"""Putting each pad right before the convolution or pooling that can do it for free.

Stock folds the simplest pads in the graph. The pack folds the rest as it converts them, so a graph
holds no operator of ours if part of it is left to PyTorch.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from itertools import zip_longest
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from .._compat import ATEN_POST_LOWERING_PASSES
from ..folding import folded_window, is_pad
from ..nodes import arguments, tensors_of, traced
from ..sliding import window_of
from .editing import erase_unused, insert_before

aten = torch.ops.aten
Pass = Callable[[GraphModule, Any], GraphModule]


def bring_pads_to_their_windows(graph: Graph) -> None:
    for user in [node for node in graph.nodes if window_of(node)]:
        source = user.all_input_nodes[0]
        if pad := _one_pad_for(source, user):
            user.replace_input_with(source, pad)
            if not folded_window(pad, user):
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


@contextmanager
def fusing_only_static_pads() -> Iterator[None]:
    # Torch-TensorRT 2.11 has no such pass.
    passes = ATEN_POST_LOWERING_PASSES.passes
    fusions = [p for p in passes if getattr(p, "__name__", None) == "fuse_pad_into_convolution"]
    guarded = {stock: _hiding_pads(stock) for stock in fusions}
    _swap(guarded)
    try:
        yield
    finally:
        _swap({ours: stock for stock, ours in guarded.items()})


def _swap(replacements: dict[Pass, Pass]) -> None:
    passes = ATEN_POST_LOWERING_PASSES.passes
    passes[:] = [replacements.get(lowering, lowering) for lowering in passes]


def _hiding_pads(fuse: Pass) -> Pass:
    @wraps(fuse)
    def guarded(module: GraphModule, settings: Any) -> GraphModule:
        # It crashes on a symbolic pad, and would fold only the last of several.
        hidden = [
            node
            for node in filter(is_pad, module.graph.nodes)
            if is_pad(node.args[0]) or any(isinstance(amount, Node) for amount in node.args[1])
        ]
        for pad in hidden:
            pad.target = aten.constant_pad_nd  # The same operator, but the pass does not match it.
        module = fuse(module, settings)
        for pad in hidden:
            pad.target = aten.constant_pad_nd.default
        module.recompile()
        return module

    return guarded
