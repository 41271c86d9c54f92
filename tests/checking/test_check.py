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
    assert report.ok, str(report)
    assert all(text in str(report) for text in ("[1, 2, 8, 8]", "[3, 2, 24, 24]", "Sound."))


class ManyBlockers(torch.nn.Module):
    def forward(self, x):
        assert x.shape[-1] % 2 == 0
        x = x.lgamma()
        x = x.sin()
        x = x.cos()
        assert x.shape[2] > 10
        return x + 1


def test_every_blocker_is_in_one_report(monkeypatch):
    def crash(*_):
        raise ZeroDivisionError("[red] a bug")

    for op in (torch.ops.aten.sin.default, torch.ops.aten.cos.default):
        broken = ConverterSupport(crash, supports_dynamic_shapes=True)
        monkeypatch.setitem(DYNAMO_ATEN_CONVERTERS, op, [broken])
    report = torchtrt_dyn.check(ManyBlockers(), IMAGES)
    assert not report.ok and kinds(report) == ["crash", "crash", "guard", "operator", "range"]
    assert all("test_check.py:" in blocker.source and blocker.advice for blocker in report.blockers)
    lines = ["% 2 == 0", "x = x.lgamma()", "x = x.sin()", "x = x.cos()", "x.shape[2] > 10"]
    assert all(text in str(report) for text in [*lines, "[red] a bug", "11..24", "invalid size"])


def test_a_rare_size_that_takes_another_branch_is_run():
    model = Function(lambda x: x * 3 if x.shape[0] == 777 else x * 2)
    report = torchtrt_dyn.check(model, [ranged((2, 16, 5000))])
    assert report.ok and {"inputs_0": [777]} in [shapes for shapes, _ in report.runs]


def test_range_that_the_model_refuses_in_part():
    report = torchtrt_dyn.check(Function(lambda x: F.pad(x, (9, 0, 0, 0), "reflect")), IMAGES)
    assert not report.ok and "10..24" in str(report)


def test_model_that_cannot_be_exported():
    def fn(x):
        return sum((x for _ in range(x.argmax().item())), x)

    report = torchtrt_dyn.check(Function(fn), IMAGES)
    assert kinds(report) == ["export"] and "x.argmax().item()" in str(report)


def test_failed_build_hides_no_other_blocker():
    model = torch.nn.Sequential(Function(torch.lgamma), torch.nn.Conv2d(2, 2, 3))
    report = torchtrt_dyn.check(model, IMAGES, max_aux_streams="many")
    assert not report.ok and "lgamma" in str(report) and kinds(report) == ["build", "operator"]


def test_model_is_left_as_it_was():
    model = torch.nn.BatchNorm2d(2)
    torchtrt_dyn.check(model, IMAGES)
    assert model.training and model.num_batches_tracked == 0
