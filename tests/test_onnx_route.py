"""The benchmark must not credit its peer with an engine that is dynamic only in name."""

import pytest
import torch
import torch.nn.functional as F

import torchtrt_dyn
from benchmarks import onnx_route
from testbed.rows import Function, ranged
from torchtrt_dyn.capture.request import Request


@pytest.mark.parametrize("is_fixed", [False, True])
def test_an_output_whose_size_was_fixed_by_tracing(is_fixed):
    model = Function(lambda x: F.interpolate(x, 8 if is_fixed else 2 * x.shape[2])).eval()
    request = Request(model, [ranged(1, 2, (2, 4, 8))], None)
    with torchtrt_dyn.disabled():
        parsed = onnx_route.export(model, request)
    assert not parsed.fixes_another_size(torch.empty(1, 2, 8))
    assert parsed.fixes_another_size(torch.empty(1, 2, 12)) == is_fixed
