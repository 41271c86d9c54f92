"""A quantized weight has the same level in the engine as in eager, also at a near tie."""

import pytest
import torch
from torch import nn

import torchtrt_dyn
from testbed.rows import DEVICE

from ..harness import BUILDS_QUANTIZED

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.skipif(not BUILDS_QUANTIZED, reason="this builder needs a GPU"),
]


@torch.no_grad()
def test_modelopts_int4_weights_halfway_between_two_levels():
    import modelopt.torch.quantization as mtq

    generator, linear = torch.Generator().manual_seed(0), nn.Linear(128, 64, bias=False)
    steps = (torch.rand(64, 1, generator=generator) + 1) / 7
    levels = torch.randint(-7, 7, (64, 128), generator=generator) + 0.5
    levels[:, 0] = 7
    linear.weight.copy_(levels * steps)
    model, eye = nn.Sequential(linear).eval().to(DEVICE), torch.eye(128, device=DEVICE)
    model = mtq.quantize(model, mtq.INT4_BLOCKWISE_WEIGHT_ONLY_CFG, lambda model: model(eye))
    report = torchtrt_dyn.check(model, samples=[(eye[:1],), (eye,)])
    assert report.ok and report.as_json()["products"] == {"float32 x int4": 1}, str(report)
    ours, eagers = ((run(eye).T.cpu() / steps).round() for run in (report.run, model))
    assert torch.equal(ours, eagers) and len(eagers.unique()) == 15
