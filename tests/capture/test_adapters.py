"""Each of the pack's forms of another library's function, against that function."""

from importlib import import_module
from itertools import product
from types import SimpleNamespace

import pytest
import torch
import torchvision
from torchvision.models.detection import MaskRCNN, _utils

import torchtrt_dyn
from testbed.rows import Calling, Function, assert_same, ranged
from torchtrt_dyn.capture import adapters
from torchtrt_dyn.capture.adapters import recurrences
from torchtrt_dyn.capture.adapters.adapter import Adapter
from torchtrt_dyn.capture.request import Request
from torchtrt_dyn.capture.trace import capture


def modeling(name):
    return import_module(f"transformers.models.{name}.modeling_{name}")


def classes(name):
    return [x for x in vars(modeling(name)).values() if isinstance(x, type)]


def boxes(count):
    corners = torch.rand(count, 2) * 20
    return torch.cat([corners, corners + 2 + torch.rand(count, 2) * 40], 1)


def signals():
    return [((torch.randn(1, 2, n), (6, 2), "reflect"), {}) for n in range(2, 13)]


def convolved(dilation):
    layers = (
        torch.nn.Conv2d(1, 1, *k, dilation=dilation) for k in [(3, 2), (3, 1), (1, 2), (5, 3)]
    )
    return [((torch.rand(1, n, n + 1), layer), {}) for layer in layers for n in range(4, 11)]


def patches():
    layer, x = SimpleNamespace(patch_size=(3, 4)), torch.rand(1, 2, 3, 4)
    return [((layer, x, *sides), {}) for sides in product(range(3, 7), range(4, 9))]


def scanned():
    x, dt, z = torch.rand(3, 2, 4, 7)
    given = x, dt, -torch.rand(4, 3), *torch.rand(2, 2, 3, 7), torch.rand(4), z, torch.rand(4)
    return [(given, {"delta_softplus": True, "return_last_state": True}), (given[:5], {})]


def chunks(decays):
    options = {"chunk_size": 4, "output_final_state": True, "use_qk_l2norm_in_kernel": True}
    return lambda: [
        (
            (*torch.randn(3, 2, n, 2, 3), -torch.rand(2, n, 2, *decays), torch.rand(2, n, 2)),
            options | {"initial_state": state},
        )
        for n, state in ((3, None), (8, None), (9, torch.rand(2, 2, 3, 3)))
    ]


def gated():
    given = None, *torch.rand(2, 2, 5, 3), torch.rand(2, 5, 1) < 0.3
    return [((*given, state), {}) for state in (None, torch.rand(2, 3))]


def pooled():
    pool = torchvision.ops.MultiScaleRoIAlign(
        ["a", "b"], 2, 2, canonical_scale=16, canonical_level=2
    )
    maps = {"a": torch.rand(2, 3, 16, 16), "b": torch.rand(2, 3, 8, 8)}
    return [((pool, maps, [boxes(5), boxes(3)], [(64, 64)] * 2), {})]


def suppressed():
    return [((boxes(40), torch.rand(40), torch.arange(40) % 3, 0.3), {})]


def packed():
    config = modeling("qwen2_vl").Qwen2VLVisionConfig(embed_dim=8, num_heads=2)
    config._attn_implementation = "sdpa"
    attention = modeling("qwen2_vl").VisionAttention(config).eval()
    return [
        ((attention, torch.rand(9, 8), torch.tensor([0, 4, 6, 9]), tuple(torch.rand(2, 9, 4))), {})
    ]


def grids():
    return [((torch.tensor([[1, 4, 6], [2, 2, 4]]), 2, is_timed), {}) for is_timed in (False, True)]


def windows():
    return [((SimpleNamespace(cumulative_length=n, sliding_window=4), 2), {}) for n in range(7)]


def padded():
    return [((None, torch.rand(2, n, 3), torch.arange(10).view(2, 5) % 3), {}) for n in (2, 5)]


DETECTION = [MaskRCNN, torchvision.ops.MultiScaleRoIAlign]
# The layers of a library that has it, the name of the function, and calls of it.
CASES = [
    *((name, "_pad1d", signals) for name in ("encodec", "mimi", "wavtokenizer")),
    ("pocket_tts_audio_tokenizer", "_pad1d", signals),
    ("mobilenet_v1", "apply_tf_padding", lambda: convolved(1)),  # It never dilates.
    ("mobilenet_v2", "apply_tf_padding", lambda: convolved((1, 2))),
    *((name, "maybe_pad", patches) for name in ("swin", "swinv2")),
    ("mistral", "get_mask_sizes", windows),
    ("zaya", "create_recurrent_attention_mask", padded),
    ("mamba", "mamba_selective_scan", scanned),
    ("olmo_hybrid", "torch_chunk_gated_delta_rule", chunks(())),
    ("kimi_linear", "chunk_kimi_delta_attention", chunks((3,))),
    ("recurrent_gemma", "_rnn_scan", gated),
    (
        "rwkv",
        "rwkv_linear_attention_cpu",
        lambda: [((*torch.rand(2, 3), *torch.randn(2, 2, 5, 3), None, True), {})],
    ),
    ("qwen2_vl", "forward", packed),
    ("qwen2_vl", "get_vision_position_ids", grids),
    (None, "forward", pooled),
    (
        None,
        "decode",
        lambda: [((_utils.BoxCoder((1, 1, 2, 2)), torch.rand(7, 8), [boxes(3), boxes(4)]), {})],
    ),
    (None, "paste_masks_in_image", lambda: [((torch.rand(4, 1, 6, 6), boxes(4), (50, 60)), {})]),
    (None, "_batched_nms_coordinate_trick", suppressed),
    (None, "_batched_nms_vanilla", suppressed),
]


def adapters_of(library):
    kinds = classes(library) if library else DETECTION
    found = (adapter for family in adapters._FAMILIES for adapter in family.of_layers(kinds))
    return [adapter for adapter in found if isinstance(adapter, Adapter)]


@pytest.mark.parametrize(("library", "name", "calls"), CASES, ids=[f"{a} {b}" for a, b, _ in CASES])
@torch.no_grad()
def test_it_gives_the_librarys_answer(library, name, calls):
    torch.manual_seed(0)
    found = [adapter for adapter in adapters_of(library) if adapter.name == name]
    assert found
    for adapter, (args, kwargs) in product(found, calls()):
        actual = adapter.replacement(*args, **kwargs)
        assert_same(actual, getattr(adapter.owner, name)(*args, **kwargs), 1e-4)


def test_no_adapter_of_these_libraries_is_without_a_case():
    found = {adapter.name for library, _, _ in CASES for adapter in adapters_of(library)}
    assert found | recurrences._FORMS.keys() == {name for _, name, _ in CASES}


def test_qwen2_vl_attends_to_images_of_any_sizes_in_one_graph():
    (((attention, x, bounds, angles), _),) = packed()
    model = Calling(attention, lambda attention, x, bounds: attention(x, bounds, angles))
    program = torchtrt_dyn.export(model, [x, bounds])
    assert "aten.item" not in str(program.graph)
    other = torch.tensor([0, 1, 7, 9])
    assert_same(program.module()(x, other), model(x, other), 1e-5)


def test_a_codec_pads_a_signal_of_any_length_with_no_guard():
    class Padding(modeling("encodec").EncodecConv1d):
        def __init__(self):
            torch.nn.Module.__init__(self)

        def forward(self, x):
            return self._pad1d(x, (6, 2), "reflect")

    assert "assert" not in str(torchtrt_dyn.export(Padding(), [ranged(1, 2, (2, 9, 12))]).graph)


def with_a_layer_of(library, fn):
    model = Function(fn)
    kind = next(
        x
        for x in classes(library)
        if x.__module__ == modeling(library).__name__ and issubclass(x, torch.nn.Module)
    )
    model.layer = kind.__new__(kind)
    torch.nn.Module.__init__(model.layer)
    return model


def test_fsmt_makes_its_padding_mask_without_looking_at_it():
    model = with_a_layer_of("fsmt", lambda ids: modeling("fsmt").make_padding_mask(ids))
    program = torchtrt_dyn.export(model, [torch.tensor([[3, 4, 1]])])
    for ids in torch.tensor([[[3, 4, 5]], [[1, 4, 1]]]):
        assert torch.equal(program.module()(ids), ids == 1)


def test_an_indexer_always_pads_to_its_budget():
    def select(scores):
        counts = torch.arange(scores.shape[-1] + 1)[None]
        return modeling("dots3_note").select_indexer_tokens(scores, counts, 4)

    model = with_a_layer_of("dots3_note", select)
    equal = [("inputs[0].shape[1]", "inputs[0].shape[2]")]
    trace = capture(model, Request(model, [ranged(1, (2, 6, 9), (2, 6, 9))], None, equal=equal))
    assert not trace.metadata.others
    for scores in (torch.rand(1, n, n) for n in (2, 4, 7)):
        assert_same(trace.program.module()(scores), select(scores))


def test_suppression_is_one_operator_wherever_its_function_is_held():
    held = torchvision.ops.batched_nms
    model = Function(lambda b, s: held(b[s > 0.1], s[s > 0.1], (s[s > 0.1] * 3).long(), 0.3))
    given = boxes(40), torch.rand(40)
    program = torchtrt_dyn.export(model, given)
    assert "torchtrt_dyn.batched_nms" in str(program.graph)
    assert_same(program.module()(*given), model(*given))


def test_a_single_token_is_never_masked_in_a_recurrent_layer():
    def masked(x, mask):
        found = modeling("zaya").create_recurrent_attention_mask(None, x, mask)
        return x if found is None else x * found[..., None]

    model = Calling(modeling("zaya").ZayaRMSNorm(3), lambda _, *inputs: masked(*inputs))
    inputs = [ranged(2, (1, 3, 5), 3), ranged(2, 5, dtype=torch.int64)]
    engine = torchtrt_dyn.check(model, inputs).run
    for x in torch.rand(2, 1, 3), torch.rand(2, 4, 3):
        mask = torch.arange(10).view(2, 5) % 2
        assert_same(engine(x, mask), masked(x, mask))
