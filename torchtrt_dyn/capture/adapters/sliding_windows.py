"""The mask's sizes for a cache with a sliding window, with no branch on whether that is full."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ..._compat import Min
from .adapter import Adapter, Branch, function_behind


def of_layers(kinds: Iterable[type]) -> Iterator[Adapter | Branch]:
    layer = getattr(sys.modules.get("transformers.cache_utils"), "DynamicSlidingWindowLayer", None)
    if layer and any(kind.__module__.startswith("transformers.") for kind in kinds):
        yield Adapter(layer, "get_mask_sizes", _length_and_offset)
        masks = sys.modules.get("transformers.masking_utils")
        if skip := function_behind(getattr(masks, "_ignore_causal_mask_sdpa", None)):
            # It cuts the mask to the window, which changes nothing before that is full.
            yield Branch(skip, lambda question, _: question.expr.has(Min) or None)


def _length_and_offset(layer: Any, query_length: Any) -> tuple[Any, Any]:
    kept = torch.sym_min(layer.cumulative_length, layer.sliding_window - 1)
    return kept + query_length, layer.cumulative_length - kept
