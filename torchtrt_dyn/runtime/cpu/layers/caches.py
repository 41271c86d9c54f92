"""The layer that writes into an engine's input."""

from torch import Tensor

from .base import Layer, evaluates, require


@evaluates("KV_CACHE_UPDATE")
def cache_update(layer: Layer, cache: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    """Its output is its input. It checks no bounds, so this refuses what would pass them."""
    require(layer.cache_mode.name == "LINEAR", "only a linear cache is known")
    for old, new, start in zip(cache, update, starts.tolist(), strict=True):
        require(0 <= start <= old.shape[1] - new.shape[1], "it writes outside the cache")
        old[:, start : start + new.shape[1]] = new
    return cache
