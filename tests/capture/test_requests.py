"""Several profiles, derived sizes and waivers."""

import inspect
import io
import warnings
from pathlib import Path

import pytest
import torch

import torchtrt_dyn
from testbed.engines import compiling
from testbed.rows import DEVICE, SETTINGS, Function, answer_or_error, assert_same, ranged
from torchtrt_dyn._compat import torch_tensorrt

has_profiles = pytest.mark.skipif(
    not hasattr(torch_tensorrt.Input, "profiles"), reason="several profiles came with 2.14"
)


def profiles(*spans):
    ends = ("min_shape", "opt_shape", "max_shape")
    return torch_tensorrt.Input(
        profiles=[{e: (n,) for e, n in zip(ends, s, strict=True)} for s in spans]
    )


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue()))


@has_profiles
def test_guards_samples_and_the_engine_follow_each_profile():
    model, inputs = (
        Function(lambda x: x + 1 if x.shape[0] == 20 else x * 2),
        [profiles((2, 4, 8), (30, 33, 40))],
    )
    for report in (
        torchtrt_dyn.check(model, inputs),
        torchtrt_dyn.check(reloaded(torchtrt_dyn.export(model, inputs))),
    ):
        assert report.ok, str(report)
        assert {2, 8, 30, 40} <= {shapes["inputs_0"][0] for shapes, _ in report.runs}
        assert len(report.as_json()["inputs"][0]["profiles"]) == 2
    with compiling(DEVICE):
        engine = torchtrt_dyn.compile(model, inputs, **SETTINGS)
    answered = [
        n for n in range(1, 42) if answer_or_error(engine, model, torch.rand(n, device=DEVICE))
    ]
    assert answered == [*range(2, 9), *range(30, 41)]


class Step(torch.nn.Module):
    def forward(self, past, new, mask):
        return torch.cat([past, new]) * mask


DERIVED = {
    "plus one": ([ranged((1, 4, 9)), ranged(1), ranged((2, 5, 10))], "past.shape[0] + 1"),
    "sum": (
        [ranged((1, 4, 9)), ranged((1, 1, 3)), ranged((2, 5, 12))],
        "new.shape[-1]+past.shape[0]",
    ),
}


@pytest.mark.parametrize("name", DERIVED)
def test_derived_size(name):
    inputs, formula = DERIVED[name]
    options = {"equal": [("mask.shape[0]", formula)]}
    program = reloaded(torchtrt_dyn.export(Step(), inputs, **options))
    for report in (torchtrt_dyn.check(Step(), inputs, **options), torchtrt_dyn.check(program)):
        assert report.ok and len(report.runs) > 3, str(report)
    with compiling(DEVICE):
        engine = torchtrt_dyn.compile(Step(), inputs, **options, **SETTINGS)
    past, new = torch.rand(6, device=DEVICE), torch.rand(1, device=DEVICE)
    assert [answer_or_error(engine, Step(), past, new, past.new_ones(n)) for n in (7, 8)] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("__import__('os').getpid()", "is no size"),
        ("past.shape[0] ** 2", "is no size"),
        ("past.shape[0] + 2", "is to equal"),
        ("mask.shape[0] + 1", "depend on itself"),
        ("cache.shape[0] + 1", "the dynamic sizes are"),
    ],
)
def test_bad_formula(formula, message):
    with pytest.raises(ValueError, match=message):
        torchtrt_dyn.export(Step(), DERIVED["plus one"][0], equal=[("mask.shape[0]", formula)])


def with_a_short_cut(x, factor):
    if x.shape[0] == 16:
        return x * factor
    return x + x


WAIVER = f"test_requests.py:{inspect.getsourcelines(with_a_short_cut)[1] + 1}"


@pytest.mark.parametrize("opt", [9, 16])
def test_waived_guard_is_neither_told_nor_enforced_but_tried(opt):
    sound, wrong = (Function(lambda x, k=k: with_a_short_cut(x, k)) for k in (2, 3))
    inputs = [ranged((2, opt, 40))]
    with warnings.catch_warnings(), compiling(DEVICE):
        warnings.simplefilter("error", torchtrt_dyn.GuardWarning)
        engine = torchtrt_dyn.compile(sound, inputs, waive=[WAIVER], **SETTINGS)
    assert answer_or_error(engine, sound, torch.rand(16, device=DEVICE))
    assert torchtrt_dyn.check(sound, inputs, waive=WAIVER).ok
    assert "differs" in str(torchtrt_dyn.check(wrong, inputs, waive=[WAIVER]))


def test_waiver_that_matches_no_guard():
    model = Function(lambda x: with_a_short_cut(x, 2))
    with pytest.raises(ValueError, match=f"'test_requests.py:1'.*{WAIVER}"):
        torchtrt_dyn.export(model, [ranged((2, 9, 40))], waive=["test_requests.py:1"])


def of_format(number):
    return torch.export.load(Path(__file__).with_name(f"format_{number}.pt2"))


def test_program_of_format_1_keeps_its_names_and_guards():
    """Release 3ecf087 saved `forward(self, image)` with `if image.shape[1] % 2: ...` in it."""
    report = torchtrt_dyn.check(of_format(1))
    (blocker,) = report.blockers
    assert blocker.kind == "guard" and "image.shape[1] % 2" in blocker.problem
    assert blocker.source.startswith("model.py:") and report.verdicts == {"agrees", "refused"}


def test_program_of_format_2_is_enforced_in_its_plan(tmp_path):
    """Release 9bc741f saved it, with branches on `shape[0] == 1` and `shape[1] % 8`."""
    report = torchtrt_dyn.check(of_format(2))
    report.save_engine(tmp_path / "model.plan")
    assert b"image.shape[1] % 4 == 0" in (tmp_path / "model.plan").read_bytes()

    def eager(image):
        image = image.clamp(max=50) if image.shape[0] == 1 else image
        return image + 1 if image.shape[1] % 8 else image * 2

    shapes = [(batch, width) for batch in (1, 2, 3) for width in range(4, 33)]
    answered = [s for s in shapes if answer_or_error(report.run, eager, torch.full(s, 99.0))]
    assert answered == [(batch, width) for batch in (2, 3) for width in (8, 16, 24, 32)]


def test_program_of_format_3_keeps_its_traces_and_its_state(tmp_path):
    """Release 55ad9dc saved it, and the first value of its state beside a plan."""
    report = torchtrt_dyn.check(of_format(3))
    assert report.ok, str(report)
    report.save_engine(tmp_path / "model.plan")
    saved = torch.load(Path(__file__).with_name("format_3.state.pt"))
    assert_same(torch.load(tmp_path / "model.state.pt"), saved)
    for calls, shape in enumerate([(1, 4), (2, 7), (3, 8)], 1):
        image = torch.full(shape, 99.0)
        expected = image.clamp(max=50) if len(image) == 1 else image
        assert_same(report.run(image), (expected + 1 if shape[1] % 2 else expected * 2) + calls)
