"""Pretrained models at their full size, each with samples and nothing else."""

from functools import partial

import torch
import transformers

TEXT = "The history of the bicycle begins in 1817, when a German baron built a wooden machine. "
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _ids(name):
    return transformers.AutoTokenizer.from_pretrained(name)(TEXT * 8, return_tensors="pt").input_ids


def bert(name="google-bert/bert-base-uncased"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    encode = partial(tokenizer, truncation=True, return_tensors="pt")
    samples = [encode([TEXT * 20] * b, max_length=n) for b, n in [(1, 8), (2, 64), (4, 256)]]
    return transformers.AutoModel.from_pretrained(name), samples


def decoder_step(model, ids):
    def sample(batch, past, new):
        return {
            "input_ids": ids[:, past : past + new].repeat(batch, 1),
            "attention_mask": torch.ones(batch, past + new, dtype=torch.int64),
            "past_key_values": model(ids[:, :past].repeat(batch, 1)).past_key_values,
        }

    return model, [sample(1, 3, 1), sample(2, 10, 4), sample(3, 40, 7)]


def smol(dtype=torch.half, is_int4=False):
    model, ids = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=dtype), _ids(SMOL)
    if is_int4:
        import modelopt.torch.quantization as modelopt

        modelopt.quantize(model, modelopt.INT4_BLOCKWISE_WEIGHT_ONLY_CFG, lambda m: m(ids))
    return decoder_step(model, ids)


def t5(name="google-t5/t5-small"):
    model, ids = transformers.AutoModelForSeq2SeqLM.from_pretrained(name), _ids(name)

    def sample(batch, source, past):
        before = model(ids[:, :source].repeat(batch, 1), None, ids[:, :past].repeat(batch, 1))
        return {
            "decoder_input_ids": ids[:, past : past + 1].repeat(batch, 1),
            "encoder_outputs": (before.encoder_last_hidden_state,),
            "past_key_values": before.past_key_values,
        }

    return model, [sample(1, 6, 1), sample(2, 20, 4), sample(3, 60, 19)]


def whisper(name="openai/whisper-tiny"):
    def sample(batch, length):
        features, ids = torch.randn(batch, 80, 3000) / 2, _ids(name)[:, :length].repeat(batch, 1)
        return {"input_features": features, "decoder_input_ids": ids, "use_cache": False}

    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    return model, [sample(1, 1), sample(2, 12)]


def vit(name="google/vit-base-patch16-224"):
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    return model, [torch.randn(batch, 3, 224, 224) for batch in (1, 4)]


def detr(name="facebook/detr-resnet-50"):
    shapes = (1, 3, 128, 160), (2, 3, 224, 256), (2, 3, 320, 384)
    model = transformers.AutoModelForObjectDetection.from_pretrained(name)
    return model, list(map(torch.randn, shapes))


PRETRAINED = {
    "bert-base": bert,
    "t5-small, a decoding step": t5,
    "whisper-tiny": whisper,
    "SmolLM2-135M in half, a decoding step": smol,
    "SmolLM2-135M with int4 weights, a decoding step": partial(smol, is_int4=True),
    "ViT-base": vit,
    "DETR": detr,
}
