"""A tiny decoder of transformers, and its calls with a cache."""

import torch

from testbed.rows import DEVICE


def decoder(layers, window=None):
    import transformers

    torch.manual_seed(0)
    config = transformers.MistralConfig(
        vocab_size=99,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=layers,
        num_attention_heads=2,
        num_key_value_heads=1,
        sliding_window=window,
        initializer_range=0.2,
    )
    return transformers.MistralForCausalLM(config).eval().to(DEVICE)


@torch.no_grad()
def step(model, batch, past, new):
    ids = torch.randint(99, (batch, past + new), generator=torch.Generator().manual_seed(past))
    ids = ids.to(DEVICE)
    return {
        "input_ids": ids[:, past:].clone(),
        "attention_mask": torch.ones_like(ids),
        "past_key_values": model(ids[:, :past]).past_key_values,
    }


def steps(model):
    return [step(model, *sizes) for sizes in [(1, 3, 1), (2, 10, 4), (3, 20, 7), (1, 5, 2)]]
