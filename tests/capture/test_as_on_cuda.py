"""What is checked with no GPU, against what PyTorch traces for fake CUDA tensors."""

import logging

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode

import torchtrt_dyn
from testbed.rows import Function, assert_same, ranged
from testbed.traces import lowered_operators, traced_for_cuda
from torchtrt_dyn._compat import make_fx, torch_tensorrt
from torchtrt_dyn.capture import cuda_autocast
from torchtrt_dyn.decompositions import fused_on_cuda

SPEC = ranged((1, 2, 4), 4)


def check(fn):
    return torchtrt_dyn.check(Function(fn), [SPEC], gpus=["sm_89"])


@pytest.mark.parametrize("asks", [lambda x: x.is_cuda, lambda x: x.device.type == "cuda"])
def test_check_judges_the_branch_that_a_gpu_takes(asks):
    report = check(lambda x: x.half() + 1 if asks(x) else x + 1)
    assert report.ok and report.as_json()["outputs"][0]["dtype"] == "float16", str(report)


def test_the_reference_takes_it_too():
    def fn(x):
        ones = torch.ones(4, device=x.device) + torch.ones(4).cuda() + torch.ones(4).to("cuda")
        with torch.autocast("cuda"):
            return F.linear(x * ones, torch.eye(4, device="cuda")) if x.is_cuda else x

    report = check(fn)
    assert report.ok and report.as_json()["outputs"][0]["dtype"] == "float16", str(report)
    assert not torch.ones(1).is_cuda and not torch.is_autocast_enabled("cuda")


def test_a_way_that_needs_a_real_gpu_is_told_of(caplog):
    def fn(x):
        if x.is_cuda:
            raise ImportError("no fast kernel")
        return x + 1

    with caplog.at_level(logging.WARNING):
        assert check(fn).ok
    assert "its path on the CPU" in caplog.text and "no fast kernel" in caplog.text


def casts(x):
    """The dtype of each function's result, from half and from float32."""
    found = {}
    for t in (x.half(), x):
        image, v = t.reshape(1, 1, 4, 4), t[0]
        calls = [(t,), (t, 1), (t, t), (t, t, t), (t, v), (v, t, v), (t, v, v), (t, [4])]
        calls += [(image, image), (image, image, image), (t[None], t[None]), (image, 2), (v, v)]
        for name in cuda_autocast._POLICIES:
            function = getattr(torch, name, None) or getattr(F, name, None)
            function = function or getattr(torch.linalg, name.removeprefix("linalg_"), None)
            for number, args in enumerate(calls):
                try:
                    with torch.autocast("cuda"):
                        found[name, t.dtype, number] = function(*args).dtype
                    break
                except Exception:  # These are not its arguments.
                    continue
    return found


@pytest.mark.filterwarnings("ignore")
def test_autocast_is_pytorchs():
    with cuda_autocast.autocasting_as_on_cuda():
        ours = casts(torch.rand(4, 4))
    with FakeTensorMode(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
        patch.setattr(logging.root.manager, "disable", logging.ERROR)
        theirs = casts(torch.empty(4, 4, device="cuda"))
    shared = ours.keys() & theirs.keys()
    assert len(shared) > 80
    assert {key: ours[key] for key in shared} == {key: theirs[key] for key in shared}


def test_fused_operators_lower_as_the_cpus_do():
    def fn(x):
        wide = x.half().softmax(1, dtype=torch.float32), x.half().log_softmax(1, torch.float32)
        return F.rms_norm(x, (4,), x.sum(0)), *wide

    model, x = Function(fn), torch.rand(3, 4)
    on_cpu = lowered_operators(torch.export.export(model, (x,)))
    assert lowered_operators(traced_for_cuda(model, (x,))) == on_cpu
    with FakeTensorMode():  # As `torch.compile` lowers.
        table = torch_tensorrt.dynamo.lowering.get_decompositions()
        graph = make_fx(fn, table)(torch.empty(3, 4, device="cuda")).graph
    assert not any("rms_norm" in str(node.target) for node in graph.nodes)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_fused_cells_are_the_cpus(kind):
    cell, x, h = getattr(torch.nn, f"{kind}Cell")(3, 4), torch.randn(2, 3), torch.randn(2, 4)
    formula = getattr(fused_on_cuda, f"{kind.lower()}_cell")
    products = x @ cell.weight_ih.T, h @ cell.weight_hh.T
    *actual, _ = formula(*products, h, cell.bias_ih, cell.bias_hh)
    assert_same(actual, list(cell(x, (h, h))) if kind == "LSTM" else [cell(x, h)], 1e-6)


def test_a_matmul_into_float32_that_only_a_gpu_has():
    def fn(x):
        return torch.mm(x.half(), x.half().T, out_dtype=torch.float32) if x.is_cuda else x

    report = check(fn)
    assert report.ok and report.as_json()["outputs"][0]["shape"] == [-1, -1], str(report)
