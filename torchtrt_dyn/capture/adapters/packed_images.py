"""Vision towers of transformers that pack several images into one sequence, as Qwen2-VL's does.

They read the images' sizes into Python lists. These forms compute with them as tensors.
"""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._compat import check_size
from .adapter import Adapter, function_behind

_OF_BOTH_PATHS = {"is_flash_attention_requested", "ALL_ATTENTION_FUNCTIONS", "tolist"}


def of_layers(kinds: Iterable[type]) -> Iterator[Adapter]:
    own = [kind for kind in kinds if kind.__module__.startswith("transformers.")]
    for kind in own:
        forward: Any = vars(kind).get("forward")
        is_packed = (
            function_behind(forward) and "cu_seqlens" in inspect.signature(forward).parameters
        )
        if is_packed and _names_in(function_behind(forward).__code__) >= _OF_BOTH_PATHS:
            yield Adapter(kind, "forward", _as_for_flash_attention(forward))
    for module in {sys.modules[kind.__module__] for kind in own}:
        if inspect.isfunction(vars(module).get("get_vision_position_ids")):
            yield Adapter(module, "get_vision_position_ids", _positions)


def _names_in(code: CodeType) -> set[str]:
    """Before Python 3.12, a comprehension has code of its own."""
    inner = (_names_in(constant) for constant in code.co_consts if inspect.iscode(constant))
    return set(code.co_names).union(*inner)


def _as_for_flash_attention(forward: Any) -> Callable[..., Any]:
    """That path hands the images' bounds to the attention function, and splits nothing."""
    names = {
        "is_flash_attention_requested": lambda *_, **__: True,
        "get_max_seqlen": lambda *_, **__: None,
        "ALL_ATTENTION_FUNCTIONS": SimpleNamespace(get_interface=lambda *_: _attention),
    }

    def packed(*args: Any, **kwargs: Any) -> Any:
        with patch.dict(function_behind(forward).__globals__, names):
            return forward(*args, **kwargs)

    return packed


def _attention(
    module: object,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    cu_seq_lens_q: Tensor,
    scaling: float | None = None,
    is_causal: bool = False,
    **_: object,
) -> tuple[Tensor, None]:
    at = torch.arange(query.shape[2], device=query.device)
    image = (at[:, None] >= cu_seq_lens_q).sum(1)
    mask = image[:, None] == image
    mask = mask & (at <= at[:, None]) if is_causal else mask
    options: Any = {"scale": scaling, "enable_gqa": query.shape[1] != key.shape[1]}
    return F.scaled_dot_product_attention(query, key, value, mask, **options).transpose(1, 2), None


def _positions(
    grid_thw: Tensor, spatial_merge_size: Any, include_temporal: bool = False, kwargs: Any = None
) -> Any:
    """Each patch's row and column. The patches that are merged later stand together."""
    if (given := (kwargs or {}).pop("position_ids", None)) is not None:
        return given
    counts = grid_thw.prod(1)
    ends, total = counts.cumsum(0), counts.sum().item()
    check_size(total > 0)
    at = torch.arange(total, device=grid_thw.device)
    image = (at[:, None] >= ends).sum(1)
    at, (_, height, width) = at - (ends - counts)[image], grid_thw[image].unbind(1)
    side = spatial_merge_size if isinstance(spatial_merge_size, int) else spatial_merge_size[image]
    block, inner = at % (height * width) // side**2, at % side**2
    row = block // (width // side) * side + inner // side
    column = block % (width // side) * side + inner % side
    return torch.stack([*[at // (height * width)] * include_temporal, row, column], 1)
