"""A report names the cause, in the user's terms, with advice that fits."""

import re

import torch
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
        x = x.double() @ x.double().T
        return (x * x + x.cos()).float()

    assert "truncate_double=True" in only_blocker(fn).advice
    assert torchtrt_dyn.check(Function(fn), ROWS, truncate_double=True).ok


def test_guard_on_a_remainder():
    def fn(x):
        assert x.shape[1] % 8 == 0
        return x + 1

    blocker = only_blocker(fn, [ranged(2, (8, 8, 16))])
    assert "multiple_of={'inputs[0].shape[1]': 8}" in blocker.advice


def test_a_map_that_is_enlarged_to_meet_a_finer_one():
    def fn(x):
        return torch.cat([x[:, ::4], x[:, ::8].repeat_interleave(2, 1)])

    blocker = only_blocker(fn, [ranged(2, (16, 24, 40))])
    assert "multiple_of={'inputs[0].shape[1]': 8}" in blocker.advice


def test_training_mode():
    assert "eval()" in only_blocker(nn.Sequential(nn.Dropout(), nn.ReLU())).advice


def test_export_failures_get_their_own_advice(capfd):
    looping = only_blocker(lambda x: sum((x for _ in range(x.argmax().item())), x))
    misfit = only_blocker(lambda x: x @ torch.ones(3, 3, device=x.device))
    assert "while_loop" in looping.advice and "loop" not in misfit.advice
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


def test_failed_build_finds_the_smallest_part():
    model = nn.Sequential(*(Function(f) for f in (torch.sin, torch.exp, lambda x: stray(x), abs)))
    report = torchtrt_dyn.check(model, ROWS)
    ((line,),) = [blocker["part"] for blocker in report.as_json()["blockers"]]
    assert "causes.stray" in line and "in 2 (Function)" in line and line in str(report)
