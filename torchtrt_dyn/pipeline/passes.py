"""Lowering a graph: the pack's passes around those of Torch-TensorRT."""

from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

from torch.fx import Graph, GraphModule

from .._compat import ATEN_POST_LOWERING_PASSES, RELEASE, deallocate_module, post_lowering, require
from ..lowering import AFTER_STOCK, BEFORE_STOCK, UNLESS_REFITTABLE, precision
from ..lowering.attention import fit_attention_to_its_layer
from ..lowering.complex_numbers import is_complex_only_at_the_edges
from ..lowering.exclusions import hiding
from ..lowering.float32 import with_float32_kept
from ..tracing.ranges import keeping_ranges
from ..tracing.scopes import tracing_for_tensorrt
from .compilation import Compilation

# These prepare graphs for stock's converters. The last makes `x[:-n]` all of `x` for n = 0.
_NEVER = "decompose_dynamic_slice_scatter", "fuse_pad_into_convolution"
_NEVER_IN_2_14 = (*_NEVER, "normalize_negative_slice_stop")
_HELD_BACK = () if RELEASE < (2, 14) else _NEVER_IN_2_14 if RELEASE < (2, 15) else _NEVER
# It fixes dynamic sizes, and crashes on operators that it does not know.
_COMPLEX = "complex_graph_detection" if RELEASE < (2, 14) else "complex_lowering_pass"

Pass = Callable[[GraphModule, Any], GraphModule]


def _name(stock: Pass) -> str:
    return getattr(stock, "__name__", "")


for _needed in (*_HELD_BACK, _COMPLEX):
    require(_needed in map(_name, ATEN_POST_LOWERING_PASSES.passes), f"the pass {_needed}")


def lower(compilation: Compilation, joins_a_loop: bool = False) -> None:
    """`joins_a_loop` if another trace, which is to share its engine, has one."""
    as_products = partial(fit_attention_to_its_layer, is_beside_a_loop=True)
    settings = compilation.settings
    # Shapes are inferred again where a pass has changed a node.
    with tracing_for_tensorrt(), keeping_ranges():
        stocks = [p for p in ATEN_POST_LOWERING_PASSES.passes if _name(p) not in _HELD_BACK]
        passes = [
            precision.first,
            _of_graphs(*BEFORE_STOCK, *[as_products] * joins_a_loop),
            precision.before_folding,
            *(_only_at_the_edges(p) if _name(p) == _COMPLEX else p for p in stocks),
            _of_graphs(*UNLESS_REFITTABLE * settings.immutable_weights, *AFTER_STOCK),
        ]
        with patch.object(ATEN_POST_LOWERING_PASSES, "passes", passes):
            compilation.module = post_lowering(compilation.module, settings)
    compilation.settings = with_float32_kept(compilation.module, settings)
    if settings.offload_module_to_cpu and compilation.record:
        deallocate_module(compilation.module)


def _only_at_the_edges(stock: Pass) -> Pass:
    return lambda m, settings: stock(m, settings) if is_complex_only_at_the_edges(m.graph) else m


def _of_graphs(*rewrites: Callable[[Graph], None]) -> Pass:
    def run(module: GraphModule, settings: Any) -> GraphModule:
        for rewrite in rewrites:
            with hiding(module.graph, settings.torch_executed_ops):
                rewrite(module.graph)
        module.recompile()
        return module

    return run
