"""A cache of fixed size, filled in place: as an engine sees it, and as `generate` does."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils
from transformers.cache_utils import Cache, DynamicCache, DynamicLayer, EncoderDecoderCache

_OF_KEYS_AND_VALUES = DynamicLayer, cache_utils.DynamicSlidingWindowLayer, cache_utils.DummyLayer


class _Window(DynamicLayer):
    """New rows go to `start`, and attention reads the first `length`. A mask does any sliding."""

    is_compileable = True  # Else transformers would leave out the mask for a first token.

    def __init__(self, keys: Any, values: Any, start: Tensor, length: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.keys, self.values, self.start, self.length = keys, values, start, length
        self.is_initialized = True

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> Any:  # type: ignore[override]
        positions = self.start + torch.arange(keys.shape[2], device=keys.device)
        self.start = self.start + keys.shape[2]
        pairs: Any = (self.keys, keys), (self.values, values)
        return tuple(old.index_copy_(2, positions, new)[:, :, : self.length] for old, new in pairs)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.length, 0

    def get_seq_length(self) -> Any:
        return self.start


class _Filled(DynamicLayer):
    """What transformers does to a cache between two steps."""

    def __init__(self, keys: Any, values: Any, length: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.keys, self.values, self.length, self.is_initialized = keys, values, length, True

    def get_seq_length(self) -> int:
        return self.length

    def reorder_cache(self, beam_idx: Any) -> None:
        for x in filter(torch.is_tensor, (self.keys, self.values)):
            x[:, :, : self.length] = x[beam_idx.to(x.device), :, : self.length]

    def crop(self, tokens_to_remove: int) -> None:
        kept = self.length + tokens_to_remove if tokens_to_remove <= 0 else tokens_to_remove
        self.length = max(min(kept, self.length), 0)

    def reset(self) -> None:
        self.length = 0


class EngineCache(Cache):
    def __init__(self, tensors: Mapping[str, Tensor], count: int) -> None:
        super().__init__([_Filled(*_pair(tensors, "", n), 0) for n in range(count)])
        self.tensors = tensors

    def advance(self, tokens: int) -> None:
        for layer in self.layers:
            layer.length += tokens  # type: ignore[union-attr]


def in_window(tensors: Mapping[str, Tensor], count: int, start: Tensor, length: int) -> Cache:
    return Cache([_Window(*_pair(tensors, "", n), start, length) for n in range(count)])


def with_cross_attention(own: Cache, tensors: Mapping[str, Tensor]) -> Any:
    pairs = (_pair(tensors, "cross_", n) for n in range(len(own)))
    layers: Any = [_Filled(k, v, 0 if k is None else k.shape[2]) for k, v in pairs]
    both: Any = EncoderDecoderCache(own, DynamicCache())
    both.cross_attention_cache = Cache(layers)
    both.is_updated = {n: layer.keys is not None for n, layer in enumerate(layers)}
    return both


def _pair(tensors: Mapping[str, Tensor], prefix: str, number: int) -> tuple[Any, Any]:
    return tensors.get(f"{prefix}keys_{number}"), tensors.get(f"{prefix}values_{number}")


def tensors_of(cache: Any, prefix: str = "") -> dict[str, Tensor]:
    return {
        f"{prefix}{name}_{number}": x
        for number, layer in enumerate(cache.layers)
        for name, x in (("keys", layer.keys), ("values", layer.values))
        if x is not None
    }


def has_only_keys_and_values(cache: Any, tokens: int) -> bool:
    """Of a cache that has seen this many `tokens`."""
    if not isinstance(cache, Cache) or any(
        type(x) not in _OF_KEYS_AND_VALUES for x in cache.layers
    ):
        return False
    tensors = tensors_of(cache).values()
    return bool(tensors) and all(x.ndim == 4 and x.shape[2] == tokens for x in tensors)
