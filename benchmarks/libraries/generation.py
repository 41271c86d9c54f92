"""A tiny model of a family that generates: its tokens for a padded batch, beside eager's."""

from functools import cache
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto as auto

from testbed.zoo.model import Model
from torchtrt_dyn.errors import summary
from torchtrt_dyn.hub.building import build
from torchtrt_dyn.hub.options import Options

from .architectures import NoTinyModelError, refuse_large
from .shrinking import WORDS, shrunk

RIGHT, WITH_NO_CACHE = "eager's tokens", "eager's tokens, with no cache"
_OPTIONS = {"max_new_tokens": 10, "min_new_tokens": 10, "do_sample": False, "num_beams": 1}


@cache
def generating() -> dict[str, Any]:
    """Each family that makes text of text, with the class that loads it."""
    kinds = {
        transformers.AutoModelForCausalLM: auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        transformers.AutoModelForSeq2SeqLM: auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    }
    return {f"transformers/{name}": kind for kind, names in kinds.items() for name in names}


@torch.no_grad()
def by_from_pretrained(name: str) -> dict[str, Any]:
    ids = torch.randint(4, WORDS - 1, (3, 13), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(13) >= torch.tensor([[0], [4], [11]])).long()
    try:
        eager = _tiny(name)
        inputs = {
            "input_ids": ids,
            "attention_mask": mask.flip(1) if eager.config.is_encoder_decoder else mask,
        }
        inputs = {key: x.to(eager.device) for key, x in inputs.items()}
        expected = eager.generate(**inputs, **_OPTIONS)
    except Exception as error:
        raise NoTinyModelError(summary(error)) from error
    model = build(eager, Options(max_batch_size=3, max_length=80))
    if not torch.equal(model.generate(**inputs, **_OPTIONS), expected):
        return {"verdict": "wrong"}
    return {"verdict": RIGHT if model.layout.layers else WITH_NO_CACHE}


def _tiny(name: str) -> Any:
    default = transformers.AutoConfig.for_model(name.partition("/")[2])
    settings = shrunk(default.to_dict())
    if not default.is_encoder_decoder and "is_decoder" in settings:
        settings["is_decoder"] = True
    if default.is_encoder_decoder and settings.get("decoder_start_token_id") is None:
        settings["decoder_start_token_id"] = 0
    config = type(default).from_dict(settings)

    def make() -> Any:
        return generating()[name].from_config(config, dtype=torch.float32)

    refuse_large(make)
    return Model(name, make).load()
