import pytest
import torch
import torch.nn.functional as F

import torchtrt_dyn
from testbed.engines import compiling
from testbed.models import to_multiple
from testbed.rows import (
    CPU,
    DEVICE,
    SETTINGS,
    Function,
    answer_or_error,
    assert_one_engine,
    assert_same,
    case,
    ranged,
)
from torchtrt_dyn import GuardWarning
from torchtrt_dyn._compat import torch_tensorrt
from torchtrt_dyn.runtime.cpu.engine import engine_of

pytestmark = pytest.mark.filterwarnings("error::torchtrt_dyn.GuardWarning")

BATCH, LENGTH = (1, 1, 4), (2, 16, 40)


class Masked(torch.nn.Module):
    def forward(self, input, scale=1, *, extras):
        return to_multiple(input * extras["mask"], 4, "constant") * scale


def profiles(result):
    (engine,) = result.engines
    return [spec.shape for spec in engine_of(engine).input_specs]


@pytest.mark.parametrize("through", ["compile", "export", "stock"])
def test_profile_is_the_one_that_was_asked_for(through):
    model, spec = (
        Function(lambda x: to_multiple(x, 8, "replicate")),
        ranged(BATCH, 3, LENGTH, LENGTH),
    )
    with compiling(CPU) as result:
        if through == "compile":
            module = torchtrt_dyn.compile(model, inputs=spec, **SETTINGS)
        elif through == "export":
            program = torchtrt_dyn.export(model, inputs=[spec])
            module = torch_tensorrt.dynamo.compile(program, program.example_inputs[0], **SETTINGS)
        else:
            module = torch_tensorrt.compile(model, inputs=[spec], **SETTINGS)
    assert profiles(result) == [{end: tuple(shape) for end, shape in spec.shape.items()}]
    for shape in [(1, 3, 2, 2), (1, 3, 16, 16), (3, 3, 17, 17), (4, 3, 40, 39)]:
        x = torch.rand(shape)
        assert_same(module(x), model(x))


def test_program_runs_at_a_batch_of_one():
    model = Function(lambda x: F.pixel_unshuffle(to_multiple(x, 2, "constant"), 2).flatten(1))
    program = torchtrt_dyn.export(model, [ranged(BATCH, 3, LENGTH, LENGTH)])
    x = torch.rand(1, 3, 6, 6, device=DEVICE)
    assert_same(program.module()(x), model(x))


@pytest.mark.parametrize(
    "equal",
    [
        [("input.shape[0]", "extras['mask'].shape[0]")],
        ["input.shape[-2]", "extras['mask'].shape[0]"],
    ],
)
def test_keywords_constants_and_equal_sizes(equal):
    keywords = {"extras": {"mask": ranged(BATCH, 1)}}
    with compiling(DEVICE):
        module = torchtrt_dyn.compile(
            Masked(), [ranged(BATCH, LENGTH), 3], keywords, equal=equal, **SETTINGS
        )
    x, extras = torch.rand(3, 9, device=DEVICE), {"mask": torch.rand(3, 1, device=DEVICE)}
    assert_same(module(x, 3, extras=extras), Masked()(x, 3, extras=extras))


def test_undeclared_equality_is_told():
    model = Function(lambda x, y: torch.cat([x, y], 1))
    told = (
        r"(?s)inputs\[1\].shape\[0\] to 1..4, where it must be inputs\[0\].*test_export.py.*equal="
    )
    with pytest.warns(GuardWarning, match=told):
        torchtrt_dyn.export(model, [ranged(BATCH, 2), ranged(BATCH, 3)])


class Unshuffle(torch.nn.Module):
    def forward(self, x):
        return F.pixel_unshuffle(x, 4)


def test_multiple_of():
    spec, multiples = ranged(1, 2, 4, (4, 4, 16)), {"x.shape[3]": 4}
    with compiling(DEVICE):
        module = torchtrt_dyn.compile(Unshuffle(), [spec], multiple_of=multiples, **SETTINGS)
    for w in range(4, 17):
        x = torch.rand(1, 2, 4, w, device=DEVICE)
        assert answer_or_error(module, Unshuffle(), x) == (w % 4 == 0)


def only_if_long(x):
    assert x.shape[0] > 10
    return x + 1


@pytest.mark.parametrize(
    ("fn", "kept"),
    [
        (only_if_long, range(11, 41)),
        (lambda x: x * sum(1 for _ in range(x.shape[0])), range(16, 17)),
    ],
)
def test_narrowed_range_is_told_and_enforced(fn, kept):
    told = rf"(?s)narrowed inputs\[0\].shape\[0\] to {kept[0]}\.\.{kept[-1]}.*test_export.py"
    with pytest.warns(GuardWarning, match=told), compiling(DEVICE):
        module = torchtrt_dyn.compile(Function(fn), [ranged(LENGTH)], **SETTINGS)
    for n in range(2, 41):
        assert answer_or_error(module, fn, torch.rand(n, device=DEVICE)) == (n in kept)


def test_stock_compile_enforces_a_fixed_size():
    model = Function(lambda x: x * sum(1 for _ in range(x.shape[0])))
    with pytest.warns(GuardWarning, match="narrowed"), compiling(DEVICE):
        module = torch_tensorrt.compile(model, inputs=[ranged(LENGTH)], **SETTINGS)
    assert not answer_or_error(module, model, torch.rand(15, device=DEVICE))


def with_shapes(low, opt, high):
    spec = ranged((1, 2, 3))
    spec.shape = {"min_shape": low, "opt_shape": opt, "max_shape": high}
    return spec


@pytest.mark.parametrize(
    "function", [torchtrt_dyn.export, torchtrt_dyn.compile, torchtrt_dyn.check]
)
@pytest.mark.parametrize(
    ("model", "inputs", "options", "cause"),
    [
        (Unshuffle(), [ranged(*[1] * 19, BATCH)], {}, "20 axes"),
        (Unshuffle(), [with_shapes((9,), (5,), (3,))], {}, "min 9, opt 5 and max 3"),
        (Unshuffle(), [with_shapes((1,), (10**12,), (10**12,))], {}, "a max of 1,000,000,000,000"),
        (Unshuffle(), [with_shapes(*[(10**6,) * 2] * 3)], {}, "1,000,000,000,000 elements"),
        (Unshuffle(), [ranged(LENGTH)], {"equal": {"a": "b"}}, "equal takes groups"),
        (Unshuffle(), [ranged(LENGTH)], {"multiple_of": 8}, "multiple_of takes a dict"),
        (Unshuffle(), [ranged(LENGTH)], {"waive": 12}, "waive takes files and lines"),
        (Function(lambda x: x.tile(10**12)), [ranged(LENGTH)], {}, "No GPU holds.*tile"),
        (Unshuffle(), [ranged(LENGTH)] * 2, {}, r"do not fit forward\(x\)"),
        (torch.relu, [ranged(LENGTH)], {}, "torch.nn.Module"),
        (Unshuffle(), [ranged(LENGTH)], {"multiple_of": {"y.shape[0]": 2}}, r"are 'x.shape\[0\]'"),
        (Unshuffle(), [ranged(LENGTH)], {"multiple_of": {"x.shape[0]": 0}}, "positive integer"),
        (Unshuffle(), [ranged(LENGTH)], {"multiple_of": {"x.shape[0]": 8}}, r"\(2, 16, 40\)"),
        (Unshuffle(), [ranged(BATCH, LENGTH)], {"equal": [("x.shape[0]", "x.shape[1]")]}, "equal"),
    ],
)
def test_bad_request_is_refused(function, model, inputs, options, cause):
    with pytest.raises(ValueError, match=cause), compiling(DEVICE):
        function(model, inputs, **options)


def test_huge_constant_is_refused_before_it_is_folded():
    table = torch.ones(3, device=DEVICE)
    x = torch.ones(2, device=DEVICE)
    program = torch.export.export(Function(lambda x: x + table.tile(10**12).sum()), (x,))
    with pytest.raises(ValueError, match="No GPU holds"), compiling(DEVICE):
        torch_tensorrt.dynamo.compile(program, [x], **SETTINGS)


def test_a_model_that_maps_with_vmap_and_writes_in_place():
    def fn(x):
        return torch.vmap(lambda row: row.flip(0) * 2)(x).contiguous().add_(1)

    assert_one_engine(case("vmap", fn, "b,w"), "inputs")
