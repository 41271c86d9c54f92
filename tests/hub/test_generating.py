import pytest
import torch
import transformers

import torchtrt_dyn
from testbed.rows import DEVICE, assert_same
from torchtrt_dyn.hub.layout import Layout

from . import tiny

WAYS = {
    "greedy": {"max_new_tokens": 60, "min_new_tokens": 58},
    "beams": {"max_new_tokens": 8, "num_beams": 2},
    "sampling": {"max_new_tokens": 8, "do_sample": True, "top_k": 5, "repetition_penalty": 1.3},
    "rows that end at different times": {"max_new_tokens": 20, "eos_token_id": list(range(1, 9))},
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", ["decoder", "translator"])
def test_a_padded_batch_has_eagers_tokens(kind, way, request):
    task = request.getfixturevalue(kind)

    def tokens(model):
        torch.manual_seed(0)
        return model.generate(**tiny.batch(task.model), **WAYS[way])

    assert task.model.layout.layers
    assert_same(tokens(task.model), tokens(task.eager))


def test_a_streamer_gets_the_text(decoder):
    tokenizer = decoder.model.processor
    streamer = transformers.TextIteratorStreamer(tokenizer)
    inputs = tokenizer("w1 w2", return_tensors="pt").to(DEVICE)
    decoder.model.generate(**inputs, max_new_tokens=5, streamer=streamer)
    expected = decoder.eager.generate(**inputs, max_new_tokens=5)
    assert "".join(streamer) == tokenizer.decode(expected[0])


def test_a_step_fills_the_cache_in_place_and_gives_one_position(decoder):
    ids = torch.tensor([[5, 6, 7, 8]], device=DEVICE)
    cache = decoder.model(ids[:, :3], logits_to_keep=1).cache
    addresses = [x.data_ptr() for x in cache.tensors.values()]
    logits = decoder.model(ids[:, 3:], cache=cache).logits
    assert_same(logits, decoder.eager(ids).logits[:, 3:], 1e-4)
    assert addresses == [x.data_ptr() for x in cache.tensors.values()]
    assert not decoder.model.bundle.reports["decoder"].built.uncapturable


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((5, 3), {}, "1 to 4"),
        ((3, 3), {"num_beams": 2}, "6 rows"),
        ((1, 201), {}, "takes 200"),
        ((1, 190), {"max_new_tokens": 11}, "201 tokens"),
    ],
)
def test_what_is_past_a_limit_is_refused_before_any_work(
    decoder, monkeypatch, shape, settings, message
):
    monkeypatch.setattr(decoder.model.bundle, "engines", {})
    with pytest.raises(ValueError, match=message):
        decoder.model.generate(torch.full(shape, 5), **settings)


def test_a_fault_between_two_steps_is_found(decoder, monkeypatch):
    step = Layout.step

    def with_no_mask(self, ids, mask, *others):
        return step(self, ids, torch.ones_like(mask), *others)

    monkeypatch.setattr(Layout, "step", with_no_mask)
    with pytest.raises(torchtrt_dyn.UnsoundError, match="padded batch"):
        torchtrt_dyn.from_pretrained(decoder.source, max_batch_size=2, max_length=16)


def test_a_model_that_differs_without_its_cache_is_refused_for_that(tmp_path):
    def make():
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "vocab_size": len(tiny.WORDS)}
        return transformers.RwkvForCausalLM(transformers.RwkvConfig(**sizes)), tiny.tokenizer()

    tiny.saved(make, tmp_path)
    with pytest.raises(torchtrt_dyn.UnsoundError, match="eager itself gives other logits"):
        torchtrt_dyn.from_pretrained(tmp_path, max_batch_size=2, max_length=16)
