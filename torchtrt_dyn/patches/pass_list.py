"""The pack's edits to Torch-TensorRT's list of graph passes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from torch.fx import Graph, GraphModule

from .._compat import ATEN_POST_LOWERING_PASSES
from ..lowering import AFTER_STOCK, BEFORE_STOCK, UNLESS_REFITTABLE
from ..lowering.complex_numbers import is_complex_only_at_the_edges

# The graphs on which some of stock's passes still run.
_APPLIES: dict[str, Callable[[Graph], bool]] = {
    # These prepare graphs for stock's converters. The first makes `x[:-n]` all of `x` for n = 0.
    "normalize_negative_slice_stop": lambda graph: False,
    "decompose_dynamic_slice_scatter": lambda graph: False,
    "fuse_pad_into_convolution": lambda graph: False,
    # It has two names. It fixes dynamic sizes, and crashes on operators that it does not know.
    "complex_lowering_pass": is_complex_only_at_the_edges,
    "complex_graph_detection": is_complex_only_at_the_edges,
}


@contextmanager
def editing_the_pass_list() -> Iterator[None]:
    passes = ATEN_POST_LOWERING_PASSES.passes
    stand_ins = {
        _only_where(_APPLIES[p.__name__], p): p
        for p in passes
        if getattr(p, "__name__", "") in _APPLIES
    }
    stocks = {stock: stand_in for stand_in, stock in stand_ins.items()}
    passes[:] = [_before_stock, *(stocks.get(p, p) for p in passes), _after_stock]
    try:
        yield
    finally:
        # A user may have added passes in the meantime, and those stay.
        passes = ATEN_POST_LOWERING_PASSES.passes
        passes[:] = [stand_ins.get(p, p) for p in passes if p not in (_before_stock, _after_stock)]


def _only_where(applies: Callable[[Graph], bool], stock: Any) -> Any:
    @wraps(stock)
    def lower(module: GraphModule, settings: Any) -> Any:
        return stock(module, settings) if applies(module.graph) else module

    return lower


def _before_stock(module: GraphModule, settings: Any) -> GraphModule:
    return _rewritten(module, BEFORE_STOCK)


def _after_stock(module: GraphModule, settings: Any) -> GraphModule:
    return _rewritten(module, UNLESS_REFITTABLE * settings.immutable_weights + AFTER_STOCK)


def _rewritten(module: GraphModule, passes: Any) -> GraphModule:
    for rewrite in passes:
        rewrite(module.graph)
    module.recompile()
    return module
