"""transformers' `DynamicCache` as an input and an output. PyTorch knows it only as an object."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ..._compat import pytree, register_flattening
from ...errors import UsageError

_MODULE = "transformers.cache_utils"
_PROCESSORS_RESULTS = {
    "transformers.tokenization_utils_base": "BatchEncoding",
    "transformers.feature_extraction_utils": "BatchFeature",
}


def register_caches() -> None:
    """If transformers is in use, and has not done so itself. It lasts: programs name the class."""
    for module, name in _PROCESSORS_RESULTS.items():
        kind = getattr(sys.modules.get(module), name, None)
        if kind and kind not in pytree.SUPPORTED_NODES:
            _register(kind, lambda x: (dict(x), None), lambda named, _, kind=kind: kind(named))
    if not (library := sys.modules.get(_MODULE)):
        return
    for kind, parts, build in (
        (library.DynamicCache, _layers, _dynamic_cache),
        (library.EncoderDecoderCache, _halves, _encoder_decoder_cache),
    ):
        if kind not in pytree.SUPPORTED_NODES:
            _register(kind, parts, build)


def _register(kind: type, parts: Any, build: Any) -> None:
    def flatten(cache: Any) -> tuple[list[Any], Any]:
        named, context = parts(cache)
        return list(named.values()), [list(named), context]

    def with_keys(cache: Any) -> tuple[list[Any], Any]:
        values, context = flatten(cache)
        return list(zip(map(pytree.GetAttrKey, context[0]), values, strict=True)), context

    def as_traced(cache: Any, spec: Any) -> list[Any]:
        values, context = flatten(cache) if isinstance(cache, kind) else ([], None)
        if context != spec.context:
            raise ValueError(f"The engine takes a {kind.__name__} with the traced one's parts.")
        return values

    pytree.register_pytree_node(
        kind,
        flatten,
        lambda values, context: build(dict(zip(context[0], values, strict=True)), context[1]),
        serialized_type_name=f"torchtrt_dyn.{kind.__name__}",
        flatten_with_keys_fn=with_keys,
    )
    register_flattening(kind, as_traced)


def _layers(cache: Any) -> tuple[dict[str, Any], list[int | None]]:
    """A window forgets rows, so how many it has seen is the length of one more tensor."""
    library, named = sys.modules[_MODULE], dict[str, Any]()
    for number, layer in enumerate(cache.layers):
        if type(layer) not in (library.DynamicLayer, library.DynamicSlidingWindowLayer):
            raise UsageError(
                f"An engine cannot take or return a cache with a {type(layer).__name__}. "
                "Pass use_cache=False."
            )
        if layer.keys is not None:
            named |= {f"keys_{number}": layer.keys, f"values_{number}": layer.values}
            if layer.is_sliding and "seen" not in named:
                named["seen"] = _seen(layer)
    return named, [getattr(layer, "sliding_window", None) for layer in cache.layers]


def _seen(layer: Any) -> Any:
    """Export and `Input`s also put other things than tensors in a cache's places."""
    known, length = getattr(layer, "seen", (None, None))
    if length is layer.cumulative_length:
        return known
    layer.seen = (
        layer.keys.new_zeros(layer.cumulative_length, dtype=torch.bool),
        layer.cumulative_length,
    )
    return layer.seen[0]


def _dynamic_cache(named: Mapping[str, Any], windows: Sequence[int | None]) -> Any:
    library = sys.modules[_MODULE]
    cache = library.DynamicCache()
    for number, window in enumerate(windows):
        layer = library.DynamicSlidingWindowLayer(window) if window else library.DynamicLayer()
        cache.layers.append(layer)
        if f"keys_{number}" in named:
            layer.keys, layer.values = named[f"keys_{number}"], named[f"values_{number}"]
            layer.is_initialized, layer.device = True, getattr(layer.keys, "device", None)
            layer.dtype = getattr(layer.keys, "dtype", None)
            if window:
                seen = named["seen"]
                layer.cumulative_length = seen.shape[0] if torch.is_tensor(seen) else 0
                layer.seen = seen, layer.cumulative_length
    return cache


def _halves(cache: Any) -> tuple[dict[str, Any], list[bool]]:
    named = {"own": cache.self_attention_cache, "cross": cache.cross_attention_cache}
    return named, [bool(cache.is_updated[number]) for number in sorted(cache.is_updated)]


def _encoder_decoder_cache(named: Mapping[str, Any], is_updated: Sequence[bool]) -> Any:
    library = sys.modules[_MODULE]
    cache = library.EncoderDecoderCache(library.DynamicCache(), library.DynamicCache())
    cache.self_attention_cache, cache.cross_attention_cache = named["own"], named["cross"]
    cache.is_updated = dict(enumerate(is_updated))
    return cache


def _is_cache(x: object) -> bool:
    return type(x).__module__ == _MODULE


def _caches_in(values: Any) -> Iterator[Any]:
    return filter(_is_cache, pytree.tree_leaves(values, _is_cache))


def caches_as_lists(values: Any) -> Any:
    return pytree.tree_map_only(_is_cache, pytree.tree_leaves, values, _is_cache)


def only_saves_work(path: str) -> bool:
    """Whether an attribute holds what a decoder computed from the encoder's output.

    An engine computes that at each call, as transformers' own export does.
    """
    return path.endswith(".is_updated") or ".cross_attention_cache." in path


def forget_saved_work(model: torch.nn.Module) -> None:
    for cache in (x for module in model.modules() for x in vars(module).values() if _is_cache(x)):
        if any(getattr(cache, "is_updated", {}).values()):
            cache.cross_attention_cache.reset()
            cache.is_updated = dict.fromkeys(cache.is_updated, False)


def takes_a_cache(spec: Any) -> bool:
    is_cache = getattr(spec.type, "__module__", None) == _MODULE
    return is_cache or any(map(takes_a_cache, spec.children()))


def hand_caches_back(module: object, args: Any, kwargs: Any, results: Any) -> None:
    """A hook. The model grows the cache that it is given, and an engine returns a new one."""
    if not torch.compiler.is_compiling():
        for given, new in zip(_caches_in((args, kwargs)), _caches_in(results), strict=False):
            vars(given).update(vars(new))
