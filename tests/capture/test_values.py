"""Branches, checks and lengths that depend on a tensor's values."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import torchtrt_dyn
from testbed.engines import compiling
from testbed.refitting import as_with_a_gpu
from testbed.rows import DEVICE, SETTINGS, Function, assert_same, compiled, layer, ranged
from testbed.values import VALUES
from torchtrt_dyn._compat import pytree, torch_tensorrt

from ..harness import each, thorough_only

ROWS = [ranged((2, 5, 9), 4)]


@each(VALUES)
@torch.no_grad()
def test_one_engine_answers_on_every_side(row):
    torch.manual_seed(0)
    with compiled(row, "inputs") as model:
        assert len(model.result.engines) == 1 and not model.result.left_to_pytorch
        for sizes in row.sweep(model.letters):
            for spread in 0.2, 1, 2:
                inputs = [
                    spread * torch.randn_like(x) if x.is_floating_point() else x
                    for x in row.tensors(sizes)
                ]
                sides = map(pytree.tree_leaves, (model.module(*inputs), row.fn(*inputs)))
                assert_same(*sides, 1e-3, sizes)


def through_compile(model):
    return torchtrt_dyn.compile(model, ROWS, **SETTINGS)


def through_stocks_compile(model):
    return torch_tensorrt.compile(model, inputs=ROWS, **SETTINGS)


def through_a_file(model, folder):
    torch.export.save(torchtrt_dyn.export(model, ROWS), folder / "model.pt2")
    program = torch.export.load(folder / "model.pt2")
    return torch_tensorrt.dynamo.compile(program, inputs=ROWS, **SETTINGS)


@pytest.fixture(params=["compile", "torch_tensorrt.compile", "a file"])
def engine_of(request, tmp_path):
    through = {
        "compile": through_compile,
        "torch_tensorrt.compile": through_stocks_compile,
        "a file": lambda model: through_a_file(model, tmp_path),
    }

    def build(model):
        with compiling(DEVICE) as result:
            engine = through[request.param](model)
        assert len(result.engines) == 1 and not result.left_to_pytorch
        return engine

    return build


def full(value, rows=3):
    return torch.full((rows, 4), float(value), device=DEVICE)


def halved_until_small(x):
    assert x.max() < 100, "too large"
    for _ in range(3):
        if x.max() < 1:
            break
        x = x / 2
    found = x[x[:, 0] > 0]
    return found.mean(0) if len(found) else x[0]


def test_each_entry_point_branches_and_checks(engine_of):
    engine = engine_of(Function(halved_until_small))
    for x in full(-1, 2), full(0.5), full(3, 9), full(50):
        assert_same(engine(x), halved_until_small(x))
    with pytest.raises(RuntimeError, match="too large"):
        engine(full(200))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4, device=DEVICE))

    def forward(self, x):
        if x.sum() > 0:
            self.total += x[0]
            x.mul_(2)
        return x + self.total


def test_the_other_side_writes_nothing():
    with compiling(DEVICE):
        engine = through_compile(copy.deepcopy(eager := Counting()))
    for value in 1, -1, 2, -3:
        ours, theirs = full(value), full(value)
        assert_same((engine(ours), ours), (eager(theirs), theirs))


def raising(x):
    if x.min() < -9:
        raise ValueError("too small")


@pytest.mark.parametrize(
    "require",
    [
        raising,
        lambda x: torch._check(x.min().item() > -9),
        lambda x: torch._assert(x.min() > -9, "too small"),
        lambda x: torch._assert_async(x.min() > -9),
        lambda x: torch.distributions.Normal(x, x + 9, validate_args=True),
    ],
    ids=["raise", "_check", "_assert", "_assert_async", "distribution"],
)
def test_a_call_that_fails_a_check_raises(require):
    def fn(x):
        require(x)
        return x + 1

    with compiling(DEVICE):
        engine = through_compile(Function(fn))
    assert_same(engine(full(1)), full(2))
    with pytest.raises(RuntimeError):
        engine(full(-10))
    assert_same(engine(full(1)), full(2))


def test_a_loaded_plan_raises_too(tmp_path):
    with compiling(DEVICE), as_with_a_gpu():
        report = torchtrt_dyn.check(Function(halved_until_small), ROWS)
        assert report.ok, report
        report.save_engine(tmp_path / "model.plan")
        module = torchtrt_dyn.load(tmp_path / "model.plan")
        assert_same(dict(module(full(3))), {"output0": full(0.75)[0]})
        with pytest.raises(RuntimeError, match="too large"):
            module(full(200))


def endless(x):
    while x.abs().max() > 0.1:
        x = x / 2
    return x


def of_two_ranks(x):
    return x.sum() if x.sum() > 0 else x


def with_a_python_value(x):
    return x, "up" if x.sum() > 0 else "down"


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (endless, "while_loop"),
        (of_two_ranks, "number of axes"),
        (with_a_python_value, "no tensor"),
    ],
)
def test_what_cannot_be_joined_names_its_line(fn, message):
    line = f"test_values.py:{fn.__code__.co_firstlineno + 1}"
    with pytest.raises(ValueError, match=rf"(?s){line}.*{message}"):
        torchtrt_dyn.export(Function(fn), ROWS)
    (blocker,) = torchtrt_dyn.check(Function(fn), ROWS).blockers
    assert line in blocker.source and message in blocker.problem + blocker.advice


def test_a_convolution_at_a_fixed_batch_of_one_has_no_guard():
    model = layer(nn.Conv2d(1, 2, 3), lambda conv, x: F.relu(conv(x)))
    report = torchtrt_dyn.check(model, [ranged(1, 1, (8, 16, 400), (8, 16, 400))])
    assert report.ok and not report.blockers, report


def texts(**more):
    ids = [torch.randint(3, 60, size) for size in ((1, 3), (2, 13), (4, 40))]
    makers = {"input_ids": torch.clone, "attention_mask": torch.ones_like, **more}
    return [{name: make(x) for name, make in makers.items()} for x in ids]


def flaubert():
    config = transformers.FlaubertConfig(vocab_size=60, emb_dim=32, n_layers=2, n_heads=2)
    return transformers.FlaubertModel(config), texts()


def longformer():
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LongformerConfig(
        vocab_size=60, intermediate_size=48, attention_window=8, initializer_range=0.3, **sizes
    )
    return transformers.LongformerModel(config), texts()


def superpoint():
    sizes = {"decoder_hidden_size": 16, "descriptor_decoder_dim": 16, "max_keypoints": 12}
    config = transformers.SuperPointConfig(
        encoder_hidden_sizes=[8, 8, 16, 16], initializer_range=0.3, **sizes
    )
    images = [{"pixel_values": torch.rand(1, 3, *size)} for size in ((32, 32), (48, 64), (96, 80))]
    return transformers.SuperPointForKeypointDetection(config), images


def fastspeech():
    layers = {"encoder_layers": 1, "decoder_layers": 1, "speech_decoder_postnet_layers": 2}
    widths = {"hidden_size": 32, "encoder_linear_units": 32, "decoder_linear_units": 32}
    config = transformers.FastSpeech2ConformerConfig(**layers, **widths)
    return transformers.FastSpeech2ConformerModel(config), texts()


@pytest.mark.parametrize(
    "make",
    [
        flaubert,
        *(pytest.param(make, marks=thorough_only) for make in (longformer, superpoint, fastspeech)),
    ],
)
def test_a_librarys_model_is_one_right_engine(make):
    torch.manual_seed(0)
    model, samples = make()
    samples = pytree.tree_map(lambda x: x.to(DEVICE), samples)
    report = torchtrt_dyn.check(model.eval().to(DEVICE), samples=samples)
    assert report.ok, report
