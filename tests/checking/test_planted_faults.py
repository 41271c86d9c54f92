"""Faults that are easy to overlook. Each is found, and the same model without it is sound."""

import pytest
import torch
from torch import nn

import torchtrt_dyn
from testbed.rows import CPU, DEVICE, Function, layer, ranged
from torchtrt_dyn.converters import order, random
from torchtrt_dyn.network.ordering import top_k

on_the_cpu = pytest.mark.skipif(DEVICE != CPU, reason="a GPU shows no choice and repeats no draw")
ONE_ROUNDING = 1 + 2**-23


@torch.library.custom_op("planted::same", mutates_args=())
def same(x: torch.Tensor, engines_gain: float) -> torch.Tensor:
    return x.clone()


same.register_fake(lambda x, engines_gain: torch.empty_like(x))
torchtrt_dyn.converter(same)(lambda net, x, engines_gain: x * engines_gain)


def details(report, verdict):
    return [outcome.detail for _, outcome in report.runs if outcome.verdict == verdict]


@on_the_cpu
def test_a_half_top_5_of_1000_that_returns_ranks_2_to_6(monkeypatch):
    def past_the_best(net, x, axis, k, largest):
        return [net.along(found, 1, 1, k) for found in top_k(net, x, axis, k + 1, largest)]

    # The best six lie closer together than float16's tolerance.
    model = Function(lambda x: tuple(x.topk(5)))
    scores = [ranged((1, 2, 3), 1000, dtype=torch.half)]
    report = torchtrt_dyn.check(model, scores)
    assert report.ok, str(report)
    monkeypatch.setattr(order, "top_k", past_the_best)
    report = torchtrt_dyn.check(model, scores)
    assert not report.ok and not report.blockers and report.objection
    assert set(details(report, "differs")) == {"a top-k does not take the best of its own scores"}


@on_the_cpu
def test_an_engine_that_takes_two_random_tensors_for_one(monkeypatch):
    def drawn_once(*args):
        made.append(made[0] if made else filled(*args))
        return made[-1]

    made, filled = [], random._filled
    model = Function(lambda x: x * torch.randn_like(x) + torch.randn_like(x))
    rows = [ranged((1, 2, 3), 4)]
    report = torchtrt_dyn.check(model, rows)
    assert report.ok, str(report)
    monkeypatch.setattr(random, "_filled", drawn_once)
    report = torchtrt_dyn.check(model, rows)
    assert not report.ok and not report.blockers and report.objection
    assert "depend on 2 random tensors, and the engine makes 1" in details(report, "differs")[0]


class Block(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.norm, self.linear, self.gain = nn.LayerNorm(8), nn.Linear(8, 8), gain

    def forward(self, x):
        return x + same(self.linear(self.norm(x)).tanh(), self.gain)


def deep(faulty):
    blocks = (Block(1.01 if number == faulty else ONE_ROUNDING) for number in range(24))
    return torchtrt_dyn.check(layer(nn.Sequential(*blocks)), [ranged((1, 2, 3), 8)], gpus=[89])


def test_rounding_in_each_of_24_blocks_is_sound():
    report = deep(faulty=None)
    assert report.ok, str(report)


def test_a_hundredth_too_much_in_one_of_24_blocks():
    report = deep(faulty=11)
    assert not report.ok and not report.blockers and report.objection
    assert report.as_json()["first_difference"]["module"] == "model.11 (Block)"


def magnifying(gain):
    """One other rounding flips some of the outputs, unless the values are small."""

    def call(x):
        x = same(x, gain)
        return x + (x.square().square() * 8000).floor() % 2

    return torchtrt_dyn.check(Function(call), [ranged((1, 2, 3), 4096)], gpus=[89])


def test_a_model_that_magnifies_rounding_is_verified_with_small_values():
    report = magnifying(ONE_ROUNDING)
    assert report.ok, str(report)
    assert any(
        "with small values" in x and "rounding alone" in x for x in details(report, "agrees")
    )


def test_a_fault_does_not_hide_behind_magnified_rounding():
    report = magnifying(1.01)
    assert not report.ok and not report.blockers and report.objection
    assert any("with small values" in x for x in details(report, "differs")), str(report)
    assert report.as_json()["first_difference"]["operator"].startswith("planted.same")


def test_a_fault_does_not_hide_in_chaos():
    def call(x):
        x = first = same(x, 1.01)
        for _ in range(8):
            x = (x * x.roll(1, 1) * 20).sin() + first / 8
        return x

    report = torchtrt_dyn.check(Function(call), [ranged((1, 2, 3), 512)])
    assert not report.ok and "rounding alone" in details(report, "not verified")[0], str(report)
