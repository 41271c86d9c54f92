import pytest
import torch
import torch.nn.functional as F

import torchtrt_dyn
from testbed.models import to_multiple
from testbed.rows import Function, ranged
from torchtrt_dyn._compat import DYNAMO_ATEN_CONVERTERS, ConverterSupport

IMAGES = [ranged((1, 1, 3), 2, (8, 16, 24), (8, 16, 24))]


def kinds(report):
    return sorted(blocker.kind for blocker in report.blockers)


def test_sound_model():
    model = torch.nn.Sequential(
        Function(lambda x: to_multiple(x, 4, "reflect")), torch.nn.Conv2d(2, 3, 3)
    )
    report = torchtrt_dyn.check(model, inputs=IMAGES)
    assert report.ok, report
    assert all(text in str(report) for text in ("[1, 2, 8, 8]", "[3, 2, 24, 24]", "Sound."))


class ManyBlockers(torch.nn.Module):
    def forward(self, x):
        if x.shape[-1] % 2:
            x = F.pad(x, (0, 1))
        x = x.lgamma()
        x = x.sin()
        x = x.cos()
        return x + 1 if x.shape[2] > 10 else x


def test_every_blocker_is_in_one_report(monkeypatch):
    def crash(*_):
        raise ZeroDivisionError("[red] a bug")

    for op in (torch.ops.aten.sin.default, torch.ops.aten.cos.default):
        broken = ConverterSupport(crash, supports_dynamic_shapes=True)
        monkeypatch.setitem(DYNAMO_ATEN_CONVERTERS, op, [broken])
    report = torchtrt_dyn.check(ManyBlockers(), IMAGES)
    assert not report.ok and kinds(report) == ["crash", "crash", "guard", "operator", "range"]
    assert all("test_check.py:" in blocker.source and blocker.advice for blocker in report.blockers)
    lines = ["if x.shape[-1] % 2:", "x = x.lgamma()", "x = x.sin()", "x = x.cos()", "> 10 else x"]
    assert all(text in str(report) for text in [*lines, "[red] a bug", "11..24", "differs"])


def test_rare_size_that_violates_a_guard_is_run():
    model = Function(lambda x: x * 3 if x.shape[0] == 777 else x * 2)
    report = torchtrt_dyn.check(model, [ranged((2, 16, 5000))])
    wrong = [shapes for shapes, outcome in report.runs if outcome.verdict != "agrees"]
    assert not report.ok and wrong == [{"inputs_0": [777]}]


@pytest.mark.parametrize(("factor", "is_sound"), [(2, True), (3, False)])
def test_branch_on_a_batch_of_one_is_judged_by_its_answer(factor, is_sound):
    model = Function(lambda x: x * factor if x.shape[0] == 1 else x + x)
    assert torchtrt_dyn.check(model, IMAGES).ok == is_sound


def test_range_that_the_model_refuses_in_part():
    report = torchtrt_dyn.check(Function(lambda x: F.pad(x, (9, 0, 0, 0), "reflect")), IMAGES)
    assert not report.ok and "10..24" in str(report)


def test_model_that_cannot_be_exported():
    report = torchtrt_dyn.check(Function(lambda x: x + 1 if x.sum() > 0 else x), IMAGES)
    assert kinds(report) == ["export"] and "x.sum() > 0" in str(report)


def test_failed_build_hides_no_other_blocker():
    model = torch.nn.Sequential(Function(torch.lgamma), torch.nn.Conv2d(2, 2, 3))
    report = torchtrt_dyn.check(model, IMAGES, max_aux_streams="many")
    assert not report.ok and "lgamma" in str(report) and kinds(report) == ["build", "operator"]


def test_model_is_left_as_it_was():
    model = torch.nn.BatchNorm2d(2)
    torchtrt_dyn.check(model, IMAGES)
    assert model.training and model.num_batches_tracked == 0
