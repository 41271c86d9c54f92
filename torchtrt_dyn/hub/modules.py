"""The modules that become engines. Each takes tensors by name, and returns a dict of them."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

from .._compat import pytree
from .caches import in_window, tensors_of, with_cross_attention
from .layout import Layout

HIDDEN, SOURCE_MASK = "encoder_hidden_states", "encoder_attention_mask"


class OneCall(torch.nn.Module):
    def __init__(self, model: Any, pooling: torch.nn.Module | None) -> None:
        super().__init__()
        self.model, self.pooling = model, pooling
        has_cache = "use_cache" in inspect.signature(model.forward).parameters
        self.settings = {"return_dict": True} | ({"use_cache": False} if has_cache else {})

    def outputs(self, **inputs: Tensor) -> Any:
        return self.model(**inputs, **self.settings)

    def forward(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        outputs = self.outputs(**inputs)
        leaves = pytree.tree_leaves_with_path(outputs)
        named = {name_of(path): x for path, x in leaves if x is not None}
        if self.pooling:
            named["sentence_embedding"] = self.pooling(outputs[0], inputs["attention_mask"])
        return named


def name_of(path: Any) -> str:
    return "_".join(str(key).strip("[].'") for key in path)


def nested(named: Mapping[str, Tensor], spec: Any) -> Any:
    """What `OneCall` gives, as the model itself returns it."""
    places = pytree.tree_leaves_with_path(spec.unflatten([torch.empty(0)] * spec.num_leaves))
    return spec.unflatten([named.get(name_of(path)) for path, _ in places])


class Encode(torch.nn.Module):
    """It also gives the keys and values that the decoder would compute from its output."""

    def __init__(self, model: Any, fills_cache: bool) -> None:
        super().__init__()
        self.model, self.fills_cache = model, fills_cache

    def forward(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        encoded = self.model.get_encoder()(**inputs, return_dict=True)
        if not self.fills_cache:
            return {HIDDEN: encoded[0]}
        # Of this first step, the engine keeps only what leads to those.
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        first = encoded[0].new_zeros(encoded[0].shape[0], 1, dtype=torch.int64)
        self.model(encoder_outputs=encoded, decoder_input_ids=first, cache=cache, use_cache=True)
        return {HIDDEN: encoded[0], **tensors_of(cache.cross_attention_cache, "cross_")}


class Decode(torch.nn.Module):
    """The logits of the last position. With no `layers` of a cache, it reads the whole text."""

    def __init__(self, model: Any, layout: Layout, encoder_output: Any = None) -> None:
        super().__init__()
        self.model, self.encoder_output = model, encoder_output
        self.layers, self.capacity = layout.layers, layout.max_length
        self.takes = set(inspect.signature(model.forward).parameters)

    def forward(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        mask, given = inputs["attention_mask"], dict[str, Any]()
        if self.layers:
            # Any `start` and any mask make a valid call, as `check` needs it.
            new, length = inputs["input_ids"].shape[1], mask.shape[1]
            start = inputs["start"][0].clamp(max=length - new)
            # This bound is plain to see, so the engine needs no check of each write.
            start = start.clamp(0, self.capacity - new)
            mask = mask * (torch.arange(length, device=mask.device) < start + new)
            cache = in_window(inputs, self.layers, start, length)
            given["cache"] = with_cross_attention(cache, inputs) if self.encoder_output else cache
        own = {name: inputs[name] for name in ("input_ids", "position_ids") if name in inputs}
        given |= arguments_of(self.model, own | {"attention_mask": mask})
        if self.encoder_output:
            given["encoder_outputs"] = self.encoder_output(last_hidden_state=inputs[HIDDEN])
            given |= {"attention_mask": inputs[SOURCE_MASK]} if SOURCE_MASK in inputs else {}
        return {"logits": self._last_logits(**given, use_cache=bool(self.layers), return_dict=True)}

    def _last_logits(self, **given: Any) -> Any:
        head = self.model.get_output_embeddings()
        if "logits_to_keep" in self.takes or not isinstance(head, torch.nn.Linear):
            given |= {"logits_to_keep": 1} if "logits_to_keep" in self.takes else {}
            return self.model(**given).logits[:, -1:]
        with head.register_forward_pre_hook(lambda _, hidden: hidden[0][..., -1:, :]):
            return self.model(**given).logits


def arguments_of(model: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """A decoder's inputs, by the names that the whole model has for them."""
    prefix = "decoder_" * model.config.is_encoder_decoder
    return {prefix + name: x for name, x in inputs.items()}


class WithWeightsAsInputs(torch.nn.Module):
    """Two plans then share them. `paths` has the place in `module` of each such input."""

    def __init__(self, module: torch.nn.Module, paths: Mapping[str, str]) -> None:
        super().__init__()
        self.module, self.paths = module, paths

    def forward(self, /, **inputs: Tensor) -> Any:
        weights = {path: inputs[name] for name, path in self.paths.items()}
        others = {name: x for name, x in inputs.items() if name not in self.paths}
        return torch.func.functional_call(self.module, weights, (), others)
