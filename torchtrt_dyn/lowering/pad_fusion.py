"""Stock's folding of zero pads into convolutions, limited to the static pads that it can fold."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._compat import ATEN_POST_LOWERING_PASSES

aten = torch.ops.aten
Pass = Callable[[GraphModule, Any], GraphModule]


@contextmanager
def fusing_only_static_pads() -> Iterator[None]:
    # Torch-TensorRT 2.11 has no such pass.
    passes = ATEN_POST_LOWERING_PASSES.passes
    fusions = [p for p in passes if getattr(p, "__name__", None) == "fuse_pad_into_convolution"]
    guarded = {stock: _hiding_symbolic_pads(stock) for stock in fusions}
    _swap(guarded)
    try:
        yield
    finally:
        _swap({ours: stock for stock, ours in guarded.items()})


def _swap(replacements: dict[Pass, Pass]) -> None:
    passes = ATEN_POST_LOWERING_PASSES.passes
    passes[:] = [replacements.get(lowering, lowering) for lowering in passes]


def _hiding_symbolic_pads(fuse: Pass) -> Pass:
    @wraps(fuse)
    def guarded(module: GraphModule, settings: Any) -> GraphModule:
        symbolic = [
            node
            for node in module.graph.nodes
            if node.target is aten.constant_pad_nd.default
            and any(isinstance(amount, Node) for amount in node.args[1])
        ]
        for pad in symbolic:
            pad.target = aten.constant_pad_nd  # The same operator, but the pass does not match it.
        module = fuse(module, settings)
        for pad in symbolic:
            pad.target = aten.constant_pad_nd.default
        module.recompile()
        return module

    return guarded
