"""Folders of tiny models with random weights, as `save_pretrained` writes them."""

import json

import tokenizers
import torch
import transformers

from testbed.rows import DEVICE

WORDS = ["<pad>", "</s>", "<unk>", *(f"w{n}" for n in range(45))]
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "initializer_range": 0.3}
TEXT = SIZES | {"vocab_size": len(WORDS), "pad_token_id": 0}
TEXTS = ["w1 w2 w3 w4 w5 w6 w7 w8 w9", "w20 w21"]


def tokenizer(padding_side="right"):
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, padding_side=padding_side, **special
    )


def decoder():
    """It has grouped heads, a sliding window, and a table that the builder would pad."""
    settings = TEXT | {"vocab_size": len(WORDS) - 1, "tie_word_embeddings": True}
    config = transformers.MistralConfig(
        **settings, num_key_value_heads=2, sliding_window=6, eos_token_id=1
    )
    return transformers.MistralForCausalLM(config), tokenizer("left")


def translator():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
    config = transformers.T5Config(vocab_size=len(WORDS), decoder_start_token_id=0, **sizes)
    return transformers.T5ForConditionalGeneration(config), tokenizer()


def classifier():
    return transformers.BertForSequenceClassification(transformers.BertConfig(**TEXT)), tokenizer()


def embedder():
    return transformers.BertModel(transformers.BertConfig(**TEXT)), tokenizer()


def image_classifier():
    config = transformers.ViTConfig(**SIZES, image_size=16, patch_size=8, num_labels=3)
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    return transformers.ViTForImageClassification(config), processor


def saved(make, folder):
    """The model, once it lies in `folder`."""
    torch.manual_seed(0)
    model, processor = make()
    for part in model, processor:
        part.save_pretrained(folder)
    return model.eval().requires_grad_(False).to(DEVICE)


def add_pooling(folder):
    layers = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [{"type": f"sentence_transformers.models.{x}", "path": y} for x, y in layers.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')


def batch(model):
    return model.processor(TEXTS, padding=True, return_tensors="pt").to(DEVICE)
