"""What does not compile for TensorRT is as it would be without the pack."""

import gc
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import torchtrt_dyn
from testbed.rows import Function


def split_and_write(x):
    a, b = (x * 2).tensor_split(2, -1)
    return F.relu(a, inplace=True).sum() + b.sum() + F.pad(x[None], (1, 1), "circular")[0, :2].sum()


def test_another_backend_gets_the_graph_that_it_would_get():
    graphs = []

    def backend(module, inputs):
        graphs.append(module.print_readable(print_output=False))
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    for block in (nullcontext, torchtrt_dyn.disabled):
        torch.compiler.reset()
        x = torch.randn(3, 7, requires_grad=True)
        with block():
            torch.compile(split_and_write, backend=backend, dynamic=True)(x).backward()
    assert len(graphs) == 2 and graphs[0] == graphs[1]


def test_onnx_export_is_unchanged():
    # PyTorch 2.11 cannot export the unbinding, with the pack or without.
    split = (lambda x: x.unbind(1)) if torch.__version__ >= "2.14" else (lambda x: x + 1)
    model, shapes = Function(lambda x: split(x[:, :2])).eval(), (({1: torch.export.Dim.DYNAMIC},),)
    operators = []
    for block in (nullcontext, torchtrt_dyn.disabled):
        with block():
            program = torch.onnx.export(model, (torch.rand(3, 5),), dynamic_shapes=shapes)
        operators.append([node.op_type for node in program.model_proto.graph.node])
    assert operators[0] == operators[1] != []


def test_plain_export_succeeds_wherever_it_would():
    shapes = (({1: torch.export.Dim("n", min=3, max=9)},),)
    model, x = Function(lambda x: x[:, :2].unbind(1)), torch.rand(3, 5)
    program = torch.export.export(model, (x,), dynamic_shapes=shapes)
    torch.testing.assert_close(program.run_decompositions().module()(x), model(x))


def test_dynamo_has_no_stand_in():
    from torch._dynamo.device_interface import CudaInterface

    assert CudaInterface.current_device is torch.cuda.current_device


def test_a_failing_export_runs_forward_once_and_keeps_its_error():
    calls = []

    def fail(x):
        calls.append(x)
        raise KeyError(len(calls))

    with pytest.raises(KeyError, match="1"):
        torch.export.export(Function(fail), (torch.rand(3),))
    assert len(calls) == 1


def test_a_plain_export_neither_hooks_nor_holds_the_model():
    def padded_and_written(x):
        hooks.append((len(model._forward_hooks), len(model._forward_pre_hooks), {*globals()}))
        z = y = x * 2
        if pad := -x.shape[0] % 4:
            y = F.pad(y, (0, pad))
        y.add_(1)
        return z

    hooks, x, shapes = [], torch.rand(8), (({0: torch.export.Dim.AUTO},),)
    for block in (torchtrt_dyn.disabled, nullcontext):
        model = Function(padded_and_written)
        model.notes = SimpleNamespace(cycle={})
        model.notes.cycle["self"] = model.notes.cycle
        with block():
            program = torch.export.export(model, (x,), dynamic_shapes=shapes)
    assert len(hooks) == 2 and hooks[0] == hooks[1]
    torch.testing.assert_close(program.module()(x), x * 2 + 1)
    model = weakref.ref(model)
    gc.collect()
    assert model() is None
