"""transformers' own classes, with engines in the place of their weights.

The object is one of the model's class on the meta device, so `generate` is the family's own.
"""

import copy
import inspect
import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import StoppingCriteria, StoppingCriteriaList
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutputWithPast

from .._compat import pytree
from ..errors import UsageError
from . import folders
from .caches import EngineCache, with_cross_attention
from .folders import Bundle
from .layout import Layout
from .modules import HIDDEN, SOURCE_MASK, nested

_IDLE = "return_dict", "use_cache", "is_first_iteration", "next_sequence_length"


class Engines:
    config: Any
    generation_config: Any
    bundle: Bundle

    @property
    def device(self) -> torch.device:
        return self.bundle.device

    @property
    def dtype(self) -> Any:
        return getattr(torch, self.layout.dtype)

    @property
    def layout(self) -> Layout:
        return self.bundle.layout

    @property
    def processor(self) -> Any:
        return self.bundle.processor

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        folders.write(save_directory, self)

    def _apply(self, change: Any, recurse: bool = True) -> Any:
        """For `to`, `cuda`, `half` and the like."""
        probe = torch.empty(0, dtype=self.dtype, device=self.device)
        if ((changed := change(probe)).device, changed.dtype) != (probe.device, probe.dtype):
            raise UsageError(f"The engines were built for {self.dtype}, and run on {self.device}.")
        return self

    def _run(self, part: str, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return dict(self.bundle.engines[part](**inputs, **self.bundle.weights))

    def _inputs(self, given: Mapping[str, Any]) -> dict[str, Tensor]:
        _refuse_others(
            {n: x for n, x in given.items() if n not in (*self.layout.inputs, *self.layout.ignored)}
        )
        return self.layout.completed(given, self.device)


def _refuse_others(given: Mapping[str, Any]) -> None:
    for name, value in given.items():
        is_idle = value is None or value is False or name in _IDLE
        if not (is_idle or (name == "token_type_ids" and not value.any())):
            raise UsageError(f"The engine does not take {name}.")


class OneCall(Engines):
    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(super().forward)  # type: ignore[misc]

    @cached_property
    def _output_spec(self) -> Any:
        return pytree.treespec_loads(str(self.layout.outputs))

    def forward(self, *args: Any, **given: Any) -> Any:
        if args:
            given |= self._signature.bind_partial(*args).arguments
        named = self._run("model", self._inputs(given))
        outputs = nested(named, self._output_spec)
        if "sentence_embedding" in named:
            outputs["sentence_embedding"] = named["sentence_embedding"]
        return outputs.to_tuple() if given.get("return_dict") is False else outputs


class _AtTheLimit(StoppingCriteria):
    def __init__(self, limit: int) -> None:
        self.limit = limit

    def __call__(self, input_ids: Any, scores: Any, **_: Any) -> Any:
        return input_ids.new_full(input_ids.shape[:1], input_ids.shape[1] >= self.limit).bool()


class Generating(Engines):
    def generate(self, *args: Any, **given: Any) -> Any:
        args, given = pytree.tree_map_only(Tensor, lambda x: x.to(self.device), (args, given))
        config = given.get("generation_config") or self.generation_config
        settings = {**vars(config), **{name: x for name, x in given.items() if x is not None}}
        names = "inputs", "input_ids", *self.layout.inputs
        first = next((x for x in (*args[:1], *map(given.get, names)) if torch.is_tensor(x)), None)
        prompt = given.get("decoder_input_ids") if self.layout.inputs else first
        length = 1 if prompt is None else prompt.shape[-1]
        rows = max(settings.get(name) or 1 for name in ("num_beams", "num_return_sequences"))
        self.layout.refuse_past_limits(
            rows * (1 if first is None else len(first)), length, "The prompt"
        )
        # A length that only the model's own settings ask for ends at the limit.
        asked = settings if config is not self.generation_config else given
        new = asked.get("max_new_tokens")
        total = length + new if new else max(asked.get("max_length") or 0, length + 1)
        self.layout.refuse_past_limits(1, total, "With the new ones, the text")
        criteria = [*(given.get("stopping_criteria") or ()), _AtTheLimit(self.layout.max_length)]
        given |= {"stopping_criteria": StoppingCriteriaList(criteria)}
        given |= {"use_cache": bool(self.layout.layers), "cache_implementation": None}
        if config is not self.generation_config:
            given["generation_config"] = config = copy.deepcopy(config)
            config.update(
                **{name: given.pop(name) for name in ("use_cache", "cache_implementation")}
            )
        return super().generate(*args, **given)  # type: ignore[misc]

    def _decode(
        self,
        ids: Any,
        mask: Any,
        positions: Any,
        cache: Any,
        keep: int,
        source: Mapping[str, Tensor],
    ) -> tuple[Tensor, EngineCache | None]:
        """The logits of the last `keep` positions, or with 0 of all. Each takes a call."""
        layout = self.layout
        if not (torch.is_tensor(ids) and ids.ndim == 2 and ids.shape[1]):
            raise UsageError(
                "The model needs token ids, as a tensor with two axes and some tokens."
            )
        past, (batch, count) = int(cache.get_seq_length()) if cache is not None else 0, ids.shape
        layout.refuse_past_limits(batch, past + count)
        if past and not isinstance(cache, EngineCache):
            raise UsageError("The engine goes on only from a cache that it has returned itself.")
        if layout.layers and not past:
            cache = EngineCache(layout.new_cache(batch, self.device), layout.layers)
        ids = ids.to(self.device, torch.int64)
        mask = ids.new_ones(batch, past + count) if mask is None else mask.to(ids)
        if mask.shape != (batch, past + count):
            raise UsageError(f"The mask is {list(mask.shape)}, not {[batch, past + count]}.")
        if positions is None and layout.takes_positions and not layout.counts_positions:
            raise UsageError("This model numbers its positions in its own way: pass position_ids.")
        if positions is None:
            positions = torch.arange(past, past + count, device=self.device)
        positions = positions.to(ids).expand(batch, count)
        kept = range(max(count - (keep or count), 0) + 1, count + 1)
        logits, start = [], 0
        for end in [*range(layout.chunk, kept[0], layout.chunk), *kept]:
            new = ids[:, start:end], mask[:, : past + end], positions[:, start:end]
            inputs = layout.step(*new, cache.tensors if layout.layers else {})
            logits.append(self._run("decoder", inputs | source)["logits"])
            start = end if layout.layers else 0
        if layout.layers:
            cache.advance(count)
        return torch.cat(logits[-len(kept) :], 1), cache if layout.layers else None


class Decoder(Generating):
    def forward(
        self,
        input_ids: Any = None,
        attention_mask: Any = None,
        position_ids: Any = None,
        cache: Any = None,
        logits_to_keep: int = 0,
        **others: Any,
    ) -> Any:
        cache = others.pop("past_key_values", cache)
        _refuse_others(others)
        given = input_ids, attention_mask, position_ids, cache, logits_to_keep, dict[str, Tensor]()
        logits, cache = self._decode(*given)
        return CausalLMOutputWithPast(logits=logits, cache=cache)


class EncoderDecoder(Generating):
    def encode(self, *args: Any, **kwargs: Any) -> Any:
        """The encoder's `forward`. `generate` looks for the name `kwargs`."""
        kwargs.pop("logits_to_keep", None)
        given = dict(zip(self.layout.inputs, args, strict=False)) | kwargs
        named = self._run("encoder", inputs := self._inputs(given))
        named |= {SOURCE_MASK: inputs["attention_mask"]} if "attention_mask" in inputs else {}
        encoded: Any = BaseModelOutput(last_hidden_state=named[HIDDEN])
        for name, x in named.items():  # `generate` repeats each for the beams.
            encoded[name] = x
        return encoded

    def forward(
        self,
        input_ids: Any = None,
        attention_mask: Any = None,
        decoder_input_ids: Any = None,
        decoder_attention_mask: Any = None,
        decoder_position_ids: Any = None,
        encoder_outputs: Any = None,
        cache: Any = None,
        logits_to_keep: int = 0,
        input_features: Any = None,
        input_values: Any = None,
        pixel_values: Any = None,
        **others: Any,
    ) -> Any:
        cache = others.pop("past_key_values", cache)
        _refuse_others(others)
        if encoder_outputs is None:
            firsts = input_ids, input_features, input_values, pixel_values
            first = next((x for x in firsts if x is not None), None)
            encoder_outputs = self.encode(first, attention_mask=attention_mask)
        if not (isinstance(encoder_outputs, Mapping) and HIDDEN in encoder_outputs):
            raise UsageError(
                "encoder_outputs must be what this model's get_encoder() has returned."
            )
        source = {name: x for name, x in encoder_outputs.items() if name != "last_hidden_state"}
        cache = getattr(cache, "self_attention_cache", cache)
        own = decoder_input_ids, decoder_attention_mask, decoder_position_ids
        logits, cache = self._decode(*own, cache, logits_to_keep, source)
        both = cache and with_cross_attention(cache, source)
        return CausalLMOutputWithPast(logits=logits, cache=both)


def model_of(kind: Any, config: Any, generation_config: Any, bundle: Bundle) -> Any:
    task: type = OneCall if "model" in bundle.engines else Decoder
    task = EncoderDecoder if "encoder" in bundle.engines else task
    with torch.device("meta"):
        model = kind(copy.deepcopy(config)).eval()
    model.__class__, model.bundle = type(kind.__name__, (task, kind), {}), bundle
    if task is not OneCall:
        model.generation_config = copy.deepcopy(generation_config)
        model.generation_config.cache_implementation = None
    if task is EncoderDecoder:
        model.get_encoder().forward = model.encode
    return model
