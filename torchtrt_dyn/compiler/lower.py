"""Lowering a graph: running the list of passes, with those of Torch-TensorRT in their place."""

import logging
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

from torch.fx import GraphModule

from .._compat import ATEN_POST_LOWERING_PASSES, RELEASE, deallocate_module, post_lowering, require
from ..about import PACKAGE
from ..capture.scopes import tracing_for_tensorrt
from ..shapes.guards.narrowing import keeping_ranges
from .compilation import Compilation
from .passes import PASSES, Pass
from .passes.complex_numbers import is_complex_only_at_the_edges
from .passes.exclusions import hiding
from .passes.float32 import with_float32_kept

StockPass = Callable[[GraphModule, Any], GraphModule]

log = logging.getLogger(PACKAGE)

# These prepare graphs for stock's converters. The last makes `x[:-n]` all of `x` for n = 0.
_NEVER = "decompose_dynamic_slice_scatter", "fuse_pad_into_convolution"
_NEVER_IN_2_14 = (*_NEVER, "normalize_negative_slice_stop")
_LEFT_OUT = () if RELEASE < (2, 14) else _NEVER_IN_2_14 if RELEASE < (2, 15) else _NEVER
# It fixes dynamic sizes, and crashes on operators that it does not know.
_COMPLEX = "complex_graph_detection" if RELEASE < (2, 14) else "complex_lowering_pass"

for _needed in (*_LEFT_OUT, _COMPLEX):
    require(
        _needed in (p.__name__ for p in ATEN_POST_LOWERING_PASSES.passes), f"the pass {_needed}"
    )


def lower(compilation: Compilation) -> None:
    settings, steps = compilation.settings, list[StockPass]()
    for step in PASSES:
        if step is None:
            steps += _stock_passes()
        elif step.when(compilation):
            steps.append(_as_stock_calls_it(step, compilation))
    # `post_lowering` infers shapes again where a pass has changed a node.
    with (
        tracing_for_tensorrt(),
        keeping_ranges(),
        patch.object(ATEN_POST_LOWERING_PASSES, "passes", steps),
    ):
        compilation.module = post_lowering(compilation.module, settings)
    compilation.module.recompile()
    compilation.settings = with_float32_kept(compilation.module, settings)
    if settings.offload_module_to_cpu and compilation.metadata:
        deallocate_module(compilation.module)


def _stock_passes() -> Iterator[StockPass]:
    """With any that the user has added to them. Some run the module, so it needs its code."""
    yield _recompile
    for step in ATEN_POST_LOWERING_PASSES.passes:
        if (name := getattr(step, "__name__", None)) not in _LEFT_OUT:
            yield _only_at_the_edges(step) if name == _COMPLEX else step


def _recompile(module: GraphModule, settings: Any) -> GraphModule:
    module.recompile()
    return module


def _only_at_the_edges(stock: StockPass) -> StockPass:
    return lambda m, settings: stock(m, settings) if is_complex_only_at_the_edges(m.graph) else m


def _as_stock_calls_it(step: Pass, compilation: Compilation) -> StockPass:
    def run(module: GraphModule, settings: Any) -> GraphModule:
        start = time.perf_counter()
        with hiding(module.graph, () if step.sets_precision else settings.torch_executed_ops):
            step.rewrite(module.graph, *step.options(compilation))
        log.debug("The pass %s took %.3f s.", run.__name__, time.perf_counter() - start)
        return module

    run.__name__ = step.rewrite.__name__
    return run
