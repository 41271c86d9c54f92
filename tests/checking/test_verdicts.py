"""How an answer is judged, and where the report says that it went wrong."""

import pytest
import torch
from torch import nn

import torchtrt_dyn
from testbed.rows import CPU, DEVICE, Function, layer, ranged
from torchtrt_dyn.runtime.cpu.cuda_semantics import ConvolvingAsOnCuda


@torch.library.custom_op("verdicts::score", mutates_args=())
def score(x: torch.Tensor, gain: float) -> torch.Tensor:
    return x.sigmoid()


score.register_fake(lambda x, gain: torch.empty_like(x))
torchtrt_dyn.converter(score)(
    lambda net, x, gain: net.activate(torchtrt_dyn._compat.trt.ActivationType.SIGMOID, x) * gain
)


class Head(nn.Module):
    """Boxes up to 640 and scores in one tensor, as YOLO has them."""

    def __init__(self, gain, axis):
        super().__init__()
        self.gain, self.axis = gain, axis

    def forward(self, x):
        scores = score(x[:, 4:] - 4, self.gain)
        return torch.cat([x[:, :4].sigmoid() * 640, scores], 1).movedim(1, self.axis)


def checked(gain, axis=1, dtype=torch.half, **options):
    model = layer(nn.Sequential(nn.Conv1d(3, 7, 1), Head(gain, axis)).to(dtype))
    return torchtrt_dyn.check(model, [ranged((1, 2, 3), 3, (20, 30, 40), dtype=dtype)], **options)


@pytest.mark.parametrize("axis", [1, 2])
def test_each_channel_is_judged_on_its_own_scale(axis):
    assert checked(1.0, axis).ok
    for gain in (0.0, 0.9):
        assert "of that channel's largest value" in checked(gain, axis).runs[0][1].detail


def test_the_first_operator_that_differs_is_named():
    report = checked(0.0)
    found = report.as_json()["first_difference"]
    assert found["operator"].startswith("verdicts.score") and found["module"] == "model.1 (Head)"
    assert "scores = score(" in found["source"] and "off by 1.0e+00" in found["error"]
    assert all(text in str(report) for text in found.values())


def test_a_pad_that_is_folded_into_a_convolution_is_not_blamed():
    model = layer(nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 7, 2), Head(0.0, 1)))
    report = torchtrt_dyn.check(model, [ranged((1, 2, 3), 3, 8, (6, 8, 12))])
    assert report.as_json()["first_difference"]["operator"].startswith("verdicts.score")


def test_a_tolerance_of_the_users():
    assert not checked(1.02, dtype=torch.float32).ok
    report = checked(1.02, dtype=torch.float32, tolerance=0.05)
    assert report.ok and "0.05 of its largest value, as you set it" in str(report)
    with pytest.raises(ValueError, match="tolerance is a share"):
        checked(1.0, tolerance="1%")


def test_outputs_that_barely_depend_on_the_inputs():
    def said(fn):
        return "barely depend" in str(torchtrt_dyn.check(Function(fn), [ranged((1, 2, 3), 4)]))

    assert said(lambda x: x * 1e-7 + 1) and not said(lambda x: x + 1)


@pytest.mark.skipif(DEVICE != CPU, reason="a GPU does not show what a top-k chose")
@pytest.mark.parametrize(("spread", "is_sound"), [(1e-5, True), (1e-2, False)])
def test_a_top_k_inside_may_choose_otherwise_only_among_near_ties(spread, is_sound):
    def mean_of_the_best(x):
        scores = 1 + spread * score(x, -1.0)  # The engine has them in reverse.
        return x.gather(1, scores.topk(3).indices).mean(1)

    report = torchtrt_dyn.check(Function(mean_of_the_best), [ranged((1, 2, 3), (8, 9, 12))])
    assert report.ok == is_sound, str(report)
    assert ("given its choice" in report.runs[0][1].detail) == is_sound


def test_the_reference_convolves_half_as_a_gpu_does():
    conv, x = nn.Conv2d(8, 8, 5, groups=8).half(), torch.randn(2, 8, 9, 9).half()
    with ConvolvingAsOnCuda():
        result = conv(x)
    assert torch.equal(result, conv.float()(x.float()).half())
