"""The pack's edits to Torch-TensorRT's list of graph passes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.fx import GraphModule

from .._compat import ATEN_POST_LOWERING_PASSES
from ..graph.limits import refuse_huge_tensors
from ..lowering.high_rank import merge_high_rank_detours
from ..lowering.pad_folding import bring_pads_to_their_users
from ..lowering.scalars import give_each_user_its_own_scalars

Pass = Callable[[GraphModule, Any], GraphModule]

# These prepare graphs for stock's converters. The first turns `x[:-n]` into all of `x` for n = 0.
_SUPERSEDED = {
    "normalize_negative_slice_stop",
    "decompose_dynamic_slice_scatter",
    "fuse_pad_into_convolution",
}
_ADDED = [merge_high_rank_detours, bring_pads_to_their_users, give_each_user_its_own_scalars]


@contextmanager
def editing_the_pass_list() -> Iterator[None]:
    passes = ATEN_POST_LOWERING_PASSES.passes
    removed = [(i, p) for i, p in enumerate(passes) if getattr(p, "__name__", "") in _SUPERSEDED]
    for _, lowering in removed:
        passes.remove(lowering)
    passes[:] = [_refuse, *passes, _lower]
    try:
        yield
    finally:
        # A user may have added passes in the meantime, and those stay.
        passes = ATEN_POST_LOWERING_PASSES.passes
        passes.remove(_refuse)
        passes.remove(_lower)
        for index, lowering in removed:
            passes.insert(index, lowering)


def _refuse(module: GraphModule, settings: Any) -> GraphModule:
    refuse_huge_tensors(module.graph)  # Before constant folding would compute one.
    return module


def _lower(module: GraphModule, settings: Any) -> GraphModule:
    for rewrite in _ADDED:
        rewrite(module.graph)
    module.recompile()
    return module
