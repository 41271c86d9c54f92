"""Models of text."""

import torch
import transformers

from torchtrt_dyn._compat import torch_tensorrt

from .model import BATCH, Calling, Model, logits

_WORDS = 50
_TOKENS = BATCH, (2, 12, 48)
_IDS = {"dtype": torch.int64, "tensor_domain": (0, _WORDS)}
_SMALL = {
    "vocab_size": _WORDS,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


class Tagger(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = torch.nn.Embedding(_WORDS, 8)
        self.lstm = torch.nn.LSTM(8, 12, batch_first=True, bidirectional=True)
        self.tags = torch.nn.Linear(24, 5)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.tags(self.lstm(self.words(x))[0]).log_softmax(-1).max(-1))


class LlamaStep(torch.nn.Module):
    """`past` is [layers, keys and values, batch, heads, length, width]."""

    def __init__(self) -> None:
        super().__init__()
        config = transformers.LlamaConfig(**_SMALL, num_key_value_heads=2)
        self.model = transformers.LlamaForCausalLM(config)

    def forward(
        self, ids: torch.Tensor, past: torch.Tensor, mask: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        cache = transformers.DynamicCache()
        for number, (keys, values) in enumerate(past):
            cache.update(keys, values, number)
        scores = self.model(ids, attention_mask=mask, past_key_values=cache).logits
        return scores, torch.stack([torch.stack([x.keys, x.values]) for x in cache.layers])


def prefill_and_decode() -> list[object]:
    """No profile may start at 0, so a prefill has one past position, which its mask can hide."""

    def profiles(
        shape: tuple[int | None, ...], *spans: tuple[int, ...], **options: object
    ) -> object:
        shapes = [[tuple(k or n for k in shape) for n in span] for span in spans]
        ends = [dict(zip(("min_shape", "opt_shape", "max_shape"), s, strict=True)) for s in shapes]
        return torch_tensorrt.Input(profiles=ends, **options)

    return [
        profiles((1, None), (1, 8, 32), (1, 1, 1), **_IDS),
        profiles((2, 2, 1, 2, None, 4), (1, 1, 1), (1, 16, 63)),
        profiles((1, None), (2, 9, 33), (2, 17, 64), dtype=torch.int64, tensor_domain=(1, 2)),
    ]


def bert() -> torch.nn.Module:
    return logits(transformers.BertForMaskedLM(transformers.BertConfig(**_SMALL)))


def t5() -> torch.nn.Module:
    config = transformers.T5Config(
        vocab_size=_WORDS, d_model=16, d_kv=4, d_ff=32, num_layers=2, num_heads=4
    )
    model = transformers.T5ForConditionalGeneration(config)
    return Calling(model, lambda model, x: model(x, decoder_input_ids=x, use_cache=False).logits)


def clip_text() -> torch.nn.Module:
    model = transformers.CLIPTextModel(transformers.CLIPTextConfig(**_SMALL, eos_token_id=2))
    return Calling(model, lambda model, x: model(x).pooler_output)


MODELS = [
    Model("bidirectional LSTM tagger", Tagger, _TOKENS, options=_IDS),
    Model(
        "transformers Llama with a KV cache",
        LlamaStep,
        several=prefill_and_decode,
        equal=[("mask.shape[1]", "past.shape[4] + ids.shape[1]")],
    ),
    Model("transformers BERT", bert, _TOKENS, options=_IDS),
    Model("transformers T5", t5, _TOKENS, options=_IDS),
    Model("transformers CLIP text", clip_text, _TOKENS, options=_IDS),
]
