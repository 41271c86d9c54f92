"""transformers' own caches, unmodified."""

import copy

import pytest
import torch
import transformers
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import torchtrt_dyn
from testbed.engines import compiling
from testbed.rows import DEVICE, SETTINGS, assert_same
from torchtrt_dyn._compat import UPDATES_CACHES_IN_PLACE

from ..harness import thorough_only

pytestmark = pytest.mark.filterwarnings("ignore")

SMALL = {"vocab_size": 100, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0, "eos_token_id": 2}
OWN = {
    "gemma2": {"sliding_window": 8, "head_dim": 8},
    "whisper": {"d_model": 32, "decoder_layers": 1, "decoder_attention_heads": 4},
}


def tiny(kind):
    torch.manual_seed(0)
    settings = SMALL | OWN.get(kind, {}) | ({"num_key_value_heads": 4} if kind == "whisper" else {})
    config = transformers.AutoConfig.for_model(kind, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    model.generation_config = transformers.GenerationConfig(
        use_cache=True, cache_implementation="static", do_sample=False
    )
    return model.to(DEVICE)


def tokens(count):
    return torch.randint(3, 100, (1, count), device=DEVICE)


@pytest.mark.parametrize(
    "kind",
    [
        "gemma2",
        *(pytest.param(k, marks=thorough_only) for k in ("llama", "qwen2", "phi3", "whisper")),
    ],
)
def test_one_engine_reads_a_prompt_and_decodes(kind):
    model, ids = tiny(kind), tokens(14)

    def step(start, end):
        return {
            "input_ids": ids[:, start:end],
            "cache_position": torch.arange(start, end).to(DEVICE),
        }

    cached = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=32)
    report = torchtrt_dyn.check(cached, samples=[step(0, n) for n in (1, 5, 10)])
    assert report.ok, str(report)
    caches = [state for state in report.as_json()["state"] if "cache" in state["input"]]
    assert [state["aliased"] for state in caches] == [UPDATES_CACHES_IN_PLACE] * 2
    logits = [report.run(**step(0, 6)), *(report.run(**step(i, i + 1)) for i in range(6, 14))]
    assert_same(torch.cat(logits, 1), model(ids, use_cache=False).logits, 1e-4)


def test_a_dynamic_cache_goes_in_and_comes_out():
    model, ids = tiny("llama"), tokens(12)

    def after(count):
        return model(ids[:, :count], use_cache=True).past_key_values

    samples = [{"input_ids": tokens(n), "past_key_values": after(n + n // 2)} for n in (1, 3, 8)]
    report = torchtrt_dyn.check(model, samples=samples)
    assert report.ok, str(report)
    cache = after(4)
    logits = [report.run(input_ids=ids[:, i : i + 2], past_key_values=cache).logits for i in (4, 6)]
    assert cache.get_seq_length() == 8
    assert_same(torch.cat(logits, 1), model(ids[:, :8]).logits[:, 4:], 1e-4)


def test_a_copy_of_a_compiled_decoder_with_many_layers_grows_the_callers_cache():
    class Appending(torch.nn.Module):
        def forward(self, x, cache):
            for number in range(12):
                x = cache.update(x, x, number)[0].mean(2, keepdim=True)
            return x, cache

    def filled(length):
        rows = torch.ones(1, 1, length, 2, device=DEVICE)
        return rows[:, :, :1], transformers.DynamicCache([(rows + n, rows - n) for n in range(12)])

    with compiling(DEVICE):
        module = torchtrt_dyn.compile(Appending(), samples=[filled(2), filled(5)], **SETTINGS)
    engines = {id(x): x for x in module.children()}  # A copy shares them, as stock's does.
    x, cache = filled(3)
    assert_same(copy.deepcopy(module, engines)(x, cache)[0], Appending()(*filled(3))[0], 1e-5)
    assert cache.get_seq_length() == 4


def test_generate_under_torch_compile_builds_a_bounded_number_of_engines():
    model, prompts = tiny("llama"), [tokens(n) for n in (5, 3, 4, 6)]
    expected = [model.generate(ids, max_length=16) for ids in prompts]
    torch.compiler.reset()
    with compiling(DEVICE) as parts:
        model.forward = torch.compile(model.forward, backend="tensorrt", options=SETTINGS)
        assert_same([model.generate(ids, max_length=16) for ids in prompts], expected)
    assert 1 <= len(parts.engines) <= 3 and not parts.left_to_pytorch
