"""The pack's forms of other libraries' functions."""

import dis
import inspect
from importlib import import_module
from itertools import product
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
import torchvision

import torchtrt_dyn
from testbed.rows import Function, ranged
from torchtrt_dyn.capture.adapters import codecs, detectors, same_padding, short_cuts, whole_patches
from torchtrt_dyn.capture.adapters.adapter import Adapter, digest

CODECS = {"encodec": "Encodec", "mimi": "Mimi", "wavtokenizer": "WavTokenizer"}
CODECS |= {"pocket_tts_audio_tokenizer": "PocketTTSAudioTokenizer"}


def convolution(name):
    module = import_module(f"transformers.models.{name}.modeling_{name}")
    return getattr(module, f"{CODECS[name]}Conv1d")


def test_each_is_for_the_source_that_is_installed():
    kinds = [torchvision.models.detection.MaskRCNN, torchvision.ops.MultiScaleRoIAlign]
    found = [*detectors.of_layers(kinds), *codecs.of_layers(map(convolution, CODECS))]
    assert len(found) == 8
    assert [digest(getattr(s.owner, s.name)) for s in found] == [s.written_for for s in found]


@pytest.mark.parametrize("name", CODECS)
def test_a_codec_pads_a_signal_of_any_length(name):
    class Padding(convolution(name)):
        def __init__(self):
            torch.nn.Module.__init__(self)

        def forward(self, x):
            return self._pad1d(x, (6, 2), "reflect")

    program = torchtrt_dyn.export(Padding(), [ranged(1, 2, (2, 9, 12))])
    assert "cond" not in str(program.graph) and "assert" not in str(program.graph)
    for n in range(2, 13):
        x = torch.randn(1, 2, n)
        torch.testing.assert_close(program.module()(x), Padding()(x))


def test_a_model_that_uses_none_is_traced_with_none():
    with patch.object(Adapter, "applied", side_effect=AssertionError):
        torchtrt_dyn.export(Function(lambda x: x + 1), [ranged((1, 2, 3))])


def test_a_function_that_has_changed_is_left_alone(caplog):
    stock = torchvision.ops.box_iou
    with Adapter(torchvision.ops, "box_iou", None, "another digest").applied():
        assert torchvision.ops.box_iou is stock
    assert "box_iou has changed" in caplog.text


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (3, 1), (1, 2), (5, 3)])
def test_same_padding_is_transformers(kernel, stride):
    from transformers.models.mobilenet_v2.modeling_mobilenet_v2 import apply_tf_padding

    convolution = torch.nn.Conv2d(1, 1, kernel, stride, dilation=(1, 2))
    for x in (torch.rand(1, n, n + 1) for n in range(4, 11)):
        assert same_padding._padded(x, convolution).equal(apply_tf_padding(x, convolution))


@pytest.mark.parametrize("name", ["swin", "swinv2"])
def test_swin_pads_to_whole_patches_as_transformers_does(name):
    module = import_module(f"transformers.models.{name}.modeling_{name}")
    kinds = [kind for kind in vars(module).values() if isinstance(kind, type)]
    stand_ins = list(whole_patches.of_layers(kinds))
    assert len(stand_ins) == 2
    layer = SimpleNamespace(patch_size=(3, 4))
    for stand_in, height, width in product(stand_ins, range(3, 7), range(4, 9)):
        stock, given = stand_in.owner.maybe_pad, (layer, torch.rand(1, 2, 3, 4), height, width)
        with stand_in.applied():
            assert stand_in.owner.maybe_pad is not stock
            assert stand_in.owner.maybe_pad(*given).equal(stock(*given))


@pytest.mark.parametrize("name", ["swin", "swinv2"])
def test_swins_layer_always_crops_its_windows(name):
    module = import_module(f"transformers.models.{name}.modeling_{name}")
    kind, settings = (getattr(module, f"{name.title()}{part}") for part in ("Layer", "Config"))
    layer = kind(settings(window_size=2), 4, (8, 8), 1).eval()
    (stand_in,) = short_cuts.of_layers([kind])
    for side in 4, 5:
        given = torch.rand(1, side * side, 4), (side, side)
        expected = layer(*given)[0]
        with stand_in.applied():
            assert inspect.unwrap(kind.forward).__code__ is stand_in.replacement.__code__
            assert layer(*given)[0].equal(expected)
    tested = [x for x in dis.get_instructions(stand_in.replacement) if x.argval == "pad_values"]
    assert [x.opname for x in tested] == ["STORE_FAST"]


@pytest.mark.parametrize("ids", [[[3, 4, 5]], [[3, 4, 1]]], ids=["whole", "padded"])
def test_fsmt_makes_its_padding_mask_without_looking_at_it(ids):
    from transformers.models.fsmt import modeling_fsmt as fsmt

    ids = torch.tensor(ids)
    (stand_in,) = short_cuts.of_layers([fsmt.FSMTModel])
    with stand_in.applied():
        program = torch.export.export(Function(lambda x: fsmt.make_padding_mask(x)), (ids,))
    assert torch.equal(program.module()(ids), ids == 1)
