"""A model that branches on a size gets eager's answer on both sides, with nothing set."""

import io
import warnings
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchtrt_dyn
from testbed.engines import compiling
from testbed.rows import (
    CPU,
    DEVICE,
    SETTINGS,
    Function,
    answer_or_error,
    assert_same,
    case,
    compiled,
    layer,
    ranged,
)
from testbed.serving import gated_sum
from torchtrt_dyn import GuardWarning
from torchtrt_dyn._compat import torch_tensorrt
from torchtrt_dyn.capture import specializations
from torchtrt_dyn.shapes.guards.programs import sizes_and_metadata

from ..harness import each

pytestmark = pytest.mark.filterwarnings("error::torchtrt_dyn.GuardWarning")

RANGES = {"h": (2, 5, 7), "w": (3, 8, 12), "b": (1, 2, 3), "z": (0, 2, 4)}


def branching(name, fn, *inputs):
    return case(name, fn, *inputs, ranges=RANGES, tolerance=1e-5)


def padded(x):
    if x.shape[-1] % 4:
        x = F.pad(x, (0, 4 - x.shape[-1] % 4))
    return x.unflatten(-1, (-1, 4)).sum(-1)


def twice(linear, x):
    for _ in range(2):
        x = linear(x.relu() if x.shape[0] % 2 else x.cumsum(0))
    return x


def by_size_of_one(x):
    return x.clamp(max=0.5) if x.shape[0] == 1 else x * 1


def filled_up(x):
    """Each side is invalid at the other's sizes."""
    if x.shape[1] < 8:
        return torch.cat([x, x.new_ones(x.shape[0], 8 - x.shape[1])], 1)
    return x.narrow(1, 1, 7).exp()


AT_NO_COST = [
    branching("pad", padded, "2,w"),
    branching("crop", lambda x: (x[:, :6] if x.shape[1] > 6 else x) * 2, "2,w"),
    branching("one graph", lambda x: x * 2 if x.shape[1] % 2 else x.mul(2), "2,w"),
    branching("one graph at 1", lambda x: x.exp() if x.shape[0] == 1 else torch.exp(x), "b,3"),
    branching("max at 0", lambda x: x.sum(0) / max(x.shape[0], 1), "z,3"),
]
IN_A_PART = [
    branching("not a multiple", lambda x: x + 1 if x.shape[0] % 3 else x * 3, "h,2"),
    branching("two axes", lambda x: x.T * 2 if x.shape[0] > x.shape[1] else x * 2, "h,w"),
    branching("two inputs", lambda x, y: x + 1 if x.shape != y.shape else x + y, "h", "w"),
    branching("ratio", lambda x: x + 1 if x.shape[0] / x.shape[1] < 0.9 else x * 3, "h,w"),
    branching("one length", lambda x: x + 1 if x.shape[0] == 8 else x.flip(0), "w"),
    branching("three ways", lambda x: [x.sin, x.cos, x.exp][int(x.shape[0] % 3)]() + x, "w"),
    branching("nested", lambda x: by_size_of_one(x).sin() if x.shape[1] > 6 else x.cos(), "b,w"),
    branching("shared weights", layer(nn.Linear(3, 3), twice), "h,3"),
    branching("batch of 1", by_size_of_one, "b,4"),
    branching("invalid elsewhere", filled_up, "2,w"),
    branching("a view", lambda x: x.view(2, -1).exp() if x.shape[0] % 2 == 0 else x[None], "w"),
    branching(
        "a product and a view",
        layer(nn.Linear(2, 2), lambda f, x: f(x.view(-1, 2)) if len(x) % 2 == 0 else x[None]),
        "w",
    ),
    branching("before a loop", lambda x: gated_sum(x.sin() if len(x) % 2 else x + 1), "w,3"),
    branching("two outputs", lambda x: (x.sin(), x + 1) if len(x) % 2 else (x.cos(), x - 1), "w"),
    branching("short loop", lambda x: sum(x[i] * i for i in range(x.shape[0])), "b,3"),
    branching("empty", lambda x: x.new_ones(3) if x.numel() == 0 else x.amax(0), "z,3"),
    branching("no past", lambda p, x: x * 2 if p.shape[0] == 0 else x + p[-1], "z,3", "3"),
    branching("first row of none", lambda x, y: y * x[:1].shape[0] + x.sum(0), "z,3", "3"),
    branching("linear", layer(nn.Linear(3, 3), lambda f, x: f(x) if len(x) % 2 else x), "h,w,3"),
    branching(
        "convolution",
        layer(nn.Conv2d(2, 2, 2), lambda f, x: f(x).relu() if x.shape[2] > 4 else x.mT * 2),
        "b,2,h,4",
    ),
    branching(
        "at a batch of 1",
        layer(nn.Linear(3, 3), lambda f, x: f(x).softmax(2) if len(x) == 1 else x[:, 1:].exp()),
        "b,w,3",
    ),
]


def answers_everywhere(row, entry):
    with compiled(row, entry, device=CPU) as model:
        assert (len(model.result.engines), model.result.left_to_pytorch) == (1, [])
        for sizes in row.every_size():
            model.assert_matches_eager(sizes)
        return {layer.type_name for layer in model.layers}


@each(AT_NO_COST)
def test_one_graph_serves_both_sides(row):
    assert not answers_everywhere(row, "inputs") & {"SELECT", "ASSERTION"}


@each(IN_A_PART)
def test_what_differs_is_chosen_by_size(row):
    assert "SELECT" in answers_everywhere(row, "inputs")


@each([AT_NO_COST[2], IN_A_PART[8]])
def test_a_plain_export_refuses_the_side_that_it_did_not_take(row):
    with pytest.warns(GuardWarning), compiled(row, "export") as model:
        inputs = [row.tensors(sizes) for sizes in row.every_size()]
        refused = [
            x for x in inputs if not answer_or_error(model.module, row.fn, *x, tolerance=1e-5)
        ]
        assert 0 < len(refused) < len(inputs)
        with pytest.raises(RuntimeError, match=r"torchtrt_dyn\.export"):
            model.module(*refused[0])


@pytest.mark.parametrize(
    ("fn", "valid"),
    [
        (lambda x: x.unfold(0, 6, 1).amax(-1) if len(x) % 2 else x + 1, [2, 4, 7, 9]),
        (lambda x: x + 1 if len(x) == 2 else x.unfold(0, 3, 1).amax(-1), [2, 3, 9]),
    ],
    ids=["its least size", "the other side's size"],
)
def test_a_side_that_is_not_taken_refuses_nothing(fn, valid):
    module, parts = through_stock(fn, ranged((2, 9, 12)))
    assert len(parts.engines) == 1
    for x in (torch.rand(n, device=DEVICE) for n in valid):
        assert_same(module(x), fn(x))


@pytest.mark.parametrize(
    "holds", [lambda n: n == 1, lambda n: n > 1, lambda n: n % 2], ids=["is 1", "above 1", "odd"]
)
def test_a_branch_on_a_size_in_a_tensor(holds):
    def fn(x):
        return x * 2 if holds(torch.tensor(x.shape[0])) else x * 3

    module, parts = through_stock(fn, ranged((1, 4, 9)))
    assert len(parts.engines) == 1
    for x in (torch.rand(n, device=DEVICE) for n in range(1, 10)):
        assert_same(module(x), fn(x))


def test_weights_are_not_repeated():
    row = next(row for row in IN_A_PART if row.name == "shared weights")
    with compiled(row, "inputs", device=CPU) as model:
        assert [layer.type_name for layer in model.layers].count("MATRIX_MULTIPLY") == 2


def through_stock(fn, *specs):
    with compiling(DEVICE) as parts:
        return torch_tensorrt.compile(Function(fn), inputs=list(specs), **SETTINGS), parts


def answered(module, fn, lengths, *rest):
    inputs = {n: torch.randn(n, *rest, device=DEVICE) for n in lengths}
    return [n for n, x in inputs.items() if answer_or_error(module, fn, x, tolerance=1e-5)]


def test_sizes_that_are_equal_at_opt_stay_apart():
    def fn(x):
        return x + x.T if x.shape[0] == x.shape[1] else x * 2

    module, parts = through_stock(fn, ranged((2, 4, 6), (2, 4, 6)))
    assert len(parts.engines) == 1 and answered(module, fn, range(2, 7), 5) == [2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "fn",
    [lambda x: x.squeeze() * 2, lambda x: x.lgamma() * 2 if x.shape[0] % 2 else x * 3],
    ids=["another rank", "left to PyTorch"],
)
def test_traces_that_cannot_share_have_an_engine_each(fn):
    module, parts = through_stock(fn, ranged((1, 2, 4), 3))
    assert len(parts.engines) >= 2 and answered(module, fn, range(1, 5), 3) == [1, 2, 3, 4]


def test_past_the_limit_sizes_are_refused(monkeypatch):
    monkeypatch.setattr(specializations, "MAX_TRACES", 3)

    def fn(x):
        return sum(piece.amax() for piece in x.split(2))

    with pytest.warns(GuardWarning, match="refuses"):
        module, _ = through_stock(fn, ranged((3, 4, 30)))
    assert answered(module, fn, range(3, 31)) == list(range(3, 9))


def test_a_refusal_names_the_size_the_condition_and_the_cure():
    def fn(x):
        assert x.shape[0] % 4 == 0
        return x * 2

    with pytest.warns(GuardWarning):
        module, parts = through_stock(fn, ranged((4, 8, 16)))
    told = r"shape\[0\] = 6.*% 4\) == 0 \(test_branches.py:\d+\).*multiple_of"
    with pytest.raises(RuntimeError, match=told):
        module(torch.ones(6, device=DEVICE))
    plan = parts.engines[0].serialized_engine
    assert (
        b"test_branches.py:" in plan and __file__.encode() not in plan and b"assert x" not in plan
    )


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    return torch.export.load(file)


def test_a_saved_program_keeps_every_trace_and_one_copy_of_the_weights():
    model = layer(nn.Linear(256, 256), lambda f, x: f(by_size_of_one(x) + torch.tensor([2.0])))
    program = torchtrt_dyn.export(model.to(CPU), [ranged((0, 2, 3), 256)])
    torch.export.save(program, file := io.BytesIO())
    assert file.tell() < 1.5 * 4 * 256**2
    report = torchtrt_dyn.check(reloaded(program))
    assert report.ok, str(report)
    x = torch.randn(1, 256)
    assert_same(report.run(x), model(x), 1e-4)


def test_a_saved_plain_program_refuses_its_untraced_batch_of_one():
    batch = torch.export.Dim("batch", min=1, max=4)
    x = torch.ones(2, 3, device=DEVICE)
    program = torch.export.export(Function(by_size_of_one), (x,), dynamic_shapes=(({0: batch},),))
    with compiling(DEVICE), pytest.warns(GuardWarning, match="!= 1"):
        module = torch_tensorrt.dynamo.compile(reloaded(program), [x], **SETTINGS)
    assert answered(module, by_size_of_one, range(1, 5), 3) == [2, 3, 4]


def count_traces(fn, spec, **options):
    with (
        warnings.catch_warnings(),
        patch("torch.export.export", wraps=torch.export.export) as export,
    ):
        warnings.simplefilter("ignore")
        torchtrt_dyn.export(Function(fn), [spec], **options)
    return export.call_count


def padded_if_needed(x):
    for step in (2, 3, 5, 7):
        left, right = -x.shape[0] % step, -x.shape[0] % 2
        if left > 0 or right:
            x = F.pad(x, (left, right), value=step)
    return x


def padded_by_more_than_is_tested(x):
    left, right = x.shape[0] % 2, x.shape[0] % 3
    if left:
        x = F.pad(x, (left, right))
    return x * 2


def padded_by_each_others_amounts(x):
    n = x.shape[0]
    for tested, other in ((n % 2, n % 3), (n % 3, n % 2)):
        if tested:
            x = F.pad(x, (tested, other))
    return x * 2


def test_a_branch_that_only_skips_padding_by_nothing_is_one_graph():
    program = torchtrt_dyn.export(Function(padded_if_needed), [ranged((3, 8, 4000))])
    assert not sizes_and_metadata(program)[1].others and "assert" not in str(program.graph)
    for fn in (padded_if_needed, padded_by_more_than_is_tested, padded_by_each_others_amounts):
        answers_everywhere(branching("pads", fn, "w"), "inputs")


def by_length(x):
    if x.shape[0] > 20:
        return x * 2
    return x + x


def test_traces_are_made_only_where_they_help():
    spec, line = ranged((3, 8, 40)), by_length.__code__.co_firstlineno + 1
    assert count_traces(lambda x: x * 2, spec) == 1
    assert count_traces(by_length, spec) == 2
    assert count_traces(by_length, spec, waive=[f"test_branches.py:{line}"]) == 1
    assert count_traces(lambda x: sum(x.unbind()), spec) <= 3
    with torchtrt_dyn.enforce_guards():
        assert count_traces(by_length, spec) == 1
