"""Every write is kept, through every entry point, or compiling says which cannot be."""

import copy
import io

import pytest
import torch
from torch import nn

import torchtrt_dyn
from testbed.engines import compiling
from testbed.rows import DEVICE, SETTINGS, Function, assert_same, ranged
from torchtrt_dyn._compat import torch_tensorrt

ROWS = ranged((1, 3, 5), 4)


class Remembering(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.norm = step, nn.BatchNorm1d(4).to(DEVICE).eval()
        self.register_buffer("n", torch.ones(4, device=DEVICE))
        self.register_buffer("kv", torch.zeros(2, 4, device=DEVICE), persistent=False)
        self.plain, self.k = torch.zeros(4, device=DEVICE), self.kv[0]

    def forward(self, x):
        return self.step(self, x)


def in_place(self, x):
    self.n.add_(x.sum(0))
    return x * self.n


def assigned_buffer(self, x):
    old, self.n = self.n, self.n + x.sum(0)
    return x * old


def plain_attribute(self, x):
    self.plain = self.plain + x.sum(0)
    return x + self.plain


def plain_in_place(self, x):
    return x + self.plain.add_(1)


def assigned_data(self, x):
    self.n.data = self.n + 1
    return x * self.n


def through_data(self, x):
    self.n.data.add_(1)
    return x * self.n


def view_of_a_buffer(self, x):
    self.k.add_(x.sum(0))
    return x + self.kv.sum(0)


def statistics(self, x):
    self.norm.train()
    y = self.norm(torch.cat([x, x + 1]))
    self.norm.eval()
    return y + self.norm.running_mean


def the_input(self, x):
    x[:, 2:3] += self.n[:1]
    return x * 2


def on_one_side(self, x):
    if x.shape[0] > 2:
        self.n.mul_(2)
    return x + self.n


def returned_state(self, x):
    return x + 1, self.n.add_(x[0])


STEPS = [in_place, assigned_buffer, plain_attribute, plain_in_place, assigned_data, through_data]
STEPS += [view_of_a_buffer, statistics, the_input, on_one_side, returned_state]


def exported(model):
    return torch_tensorrt.compile(model, inputs=[ROWS], **SETTINGS)


def reloaded(model):
    torch.export.save(torchtrt_dyn.export(model, [ROWS]), file := io.BytesIO())
    file.seek(0)
    return torch_tensorrt.dynamo.compile(torch.export.load(file), [ROWS], **SETTINGS)


def by_dynamo(model, **options):
    torch.compiler.reset()
    return torch.compile(model, backend="tensorrt", dynamic=True, options=SETTINGS | options)


def assert_follows(compiled, eager, lengths=(3, 2, 5, 1, 3)):
    for n in lengths:
        x = torch.randn(n, 4, device=DEVICE)
        y = x.clone()
        assert_same((compiled(x), x), (eager(y), y), 1e-4, n)


@pytest.mark.parametrize("entry", [exported, reloaded, by_dynamo])
@pytest.mark.parametrize("step", STEPS)
@torch.no_grad()
def test_write_is_kept(step, entry):
    with compiling(DEVICE) as parts:
        lengths = (3, 2, 5, 3) if entry is by_dynamo else (3, 2, 5, 1, 3)
        assert_follows(entry(Remembering(step)), Remembering(step), lengths)
    assert parts.engines and not parts.left_to_pytorch


@torch.no_grad()
def test_frozen_weights_follow_new_statistics_and_state_builds_once():
    model, eager = Remembering(lambda self, x: self.norm(in_place(self, x))), None
    eager = copy.deepcopy(model)
    with compiling(DEVICE) as parts:
        assert_follows(compiled := by_dynamo(model, freeze_weights=True), eager, (3, 3, 3))
        assert len(parts.engines) == 1
        x = torch.randn(5, 4, device=DEVICE)
        for each in (model, eager):
            each.norm.train()(x), each.norm.eval()
        assert_follows(compiled, eager, (3, 3))


@torch.no_grad()
def test_inputs_that_share_memory():
    def fn(a, b):
        return a.add_(1) * b

    x = torch.ones(3, 4, device=DEVICE)
    with compiling(DEVICE):
        module = torchtrt_dyn.compile(Function(fn), [x, x.clone()], **SETTINGS)
        with pytest.raises(RuntimeError, match="shares memory"):
            module(x, x[:])
        by_torch = by_dynamo(fn)
        assert_same(by_torch(x.clone(), x.clone()), x * 2)
        assert_same(by_torch(y := x.clone(), y[:]), x * 4)


def counter(self, x):
    self.count = getattr(self, "count", 0) + 1
    return x * self.count


def growing(self, x):
    self.plain = torch.cat([self.plain, x[0]])
    return x + self.plain.sum()


@pytest.mark.parametrize("step", [counter, growing])
def test_a_write_that_cannot_be_kept_is_named(step):
    with pytest.raises(
        ValueError, match=r"cannot keep .*test_writes.py:\d+: self\.(count|plain) ="
    ):
        torchtrt_dyn.export(Remembering(step), [ROWS])


def test_a_write_that_a_plain_export_lost_is_refused():
    model, x = Remembering(assigned_data), torch.ones(3, 4, device=DEVICE)
    program = torch.export.export(model, (x,))
    with compiling(DEVICE), pytest.raises(ValueError, match=r"torchtrt_dyn\.export"):
        torch_tensorrt.dynamo.compile(program, [x], **SETTINGS)


def test_a_harmless_assignment_is_no_state():
    def step(self, x):
        self.last_shape, self.table = x.shape, torch.arange(4, device=x.device)
        return x + self.table

    report = torchtrt_dyn.check(Remembering(step), [ROWS])
    assert report.ok and not report.as_json()["state"], str(report)


@pytest.mark.parametrize("step", [plain_attribute, view_of_a_buffer])
def test_check_follows_state_and_leaves_the_model_alone(step, tmp_path):
    report = torchtrt_dyn.check(model := Remembering(step), [ROWS])
    assert report.ok and "over 3 calls" in str(report), str(report)
    assert not model.plain.any() and not model.kv.any()
    name = "plain" if step is plain_attribute else "kv"
    assert report.as_json()["state"] == [
        {"input": name, "output": f"next_{name}", "aliased": False}
    ]
    assert_follows(report.run, Remembering(step))
    report.save_engine(tmp_path / "model.plan")
    assert_same(torch.load(tmp_path / "model.state.pt"), {name: getattr(model, name).cpu()})
    report.reset()
    assert_follows(report.run, Remembering(step))


@torch.library.custom_op("writes::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2


twice.register_fake(torch.empty_like)
torchtrt_dyn.converter(twice)(lambda net, x: x * 3)


def test_check_sees_state_that_is_wrong_before_any_output_is():
    def step(self, x):
        self.n.copy_(twice(x[0]))
        return x + 1

    program = torchtrt_dyn.export(model := Remembering(step), [ROWS])
    report = torchtrt_dyn.check(program)
    assert all("the state n is off" in outcome.detail for _, outcome in report.runs), str(report)
    assert model.n.eq(1).all()
