"""A report names the cause, in the user's terms, with advice that fits."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchtrt_dyn
from testbed.rows import Function, ranged
from torchtrt_dyn._compat import ATEN_POST_LOWERING_PASSES

ROWS = [ranged((1, 2, 3), (4, 16, 40))]


def only_blocker(model, inputs=ROWS, **options):
    report = torchtrt_dyn.check(
        model if isinstance(model, nn.Module) else Function(model), inputs, **options
    )
    (blocker,) = report.blockers
    assert not re.search(r"(?<!/)\b[su]\d+\b|<string>", str(blocker))
    return blocker


def test_float64_is_one_blocker():
    def fn(x):
        x = x.double().sin()
        return (x * x + x.cos()).float()

    assert "truncate_double=True" in only_blocker(fn).advice
    assert torchtrt_dyn.check(Function(fn), ROWS, truncate_double=True).ok


def test_guard_on_a_remainder():
    blocker = only_blocker(
        lambda x: F.pad(x, (0, 1)) if x.shape[1] % 8 else x + 1, [ranged(2, (8, 8, 16))]
    )
    assert "multiple_of={'inputs[0].shape[1]': 8}" in blocker.advice


def test_training_mode():
    assert "eval()" in only_blocker(nn.Sequential(nn.Dropout(), nn.ReLU())).advice


def test_export_failures_get_their_own_advice(capfd):
    branching = only_blocker(lambda x: x + 1 if x.sum() > 0 else x)
    misfit = only_blocker(lambda x: x @ torch.ones(3, 3, device=x.device))
    assert "torch.cond" in branching.advice and "branch" not in misfit.advice
    assert len("".join(capfd.readouterr()).splitlines()) < 5


def test_failure_in_lowering_names_its_operator(monkeypatch):
    def broken(module, settings):
        for node in module.graph.nodes:
            if node.target is torch.ops.aten.sin.default:
                raise KeyError("a bug in a pass")
        return module

    passes = ATEN_POST_LOWERING_PASSES
    monkeypatch.setattr(passes, "passes", [*passes.passes, broken])
    blocker = only_blocker(lambda x: x.cos().sin())
    assert "aten.sin.default" in blocker.problem and "a bug in a pass" in blocker.problem
    assert ".py:" in blocker.source


@torch.library.custom_op("causes::stray", mutates_args=())
def stray(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


stray.register_fake(torch.empty_like)
torchtrt_dyn.converter(stray)(lambda net, x: net.along(x, 1, 3, x.shape[1]))


def test_failed_build_names_its_operator_with_tensorrts_message():
    blocker = only_blocker(lambda x: stray(x.cos()) + 1)
    assert "causes.stray" in blocker.problem and "out of bounds" in blocker.problem


@pytest.mark.parametrize(
    "write", [lambda model, x: model.count.add_(1), lambda model, x: x.mul_(2)]
)
def test_a_dropped_write_is_reported(write):
    class Writing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(1))

        def forward(self, x):
            write(self, x)
            return x + self.count

    report = torchtrt_dyn.check(Writing(), ROWS)
    assert [blocker.kind for blocker in report.blockers] == ["write"]


def test_pytest_shows_the_whole_report():
    report = torchtrt_dyn.check(Function(lambda x: x.lgamma() + 1), ROWS)
    with pytest.raises(AssertionError) as failure:
        assert report.ok, report
    assert all(line.strip() in str(failure.value) for line in str(report.blockers[0]).splitlines())
