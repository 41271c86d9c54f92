import io
import math
import subprocess
import sys
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import torchtrt_dyn
from testbed.engines import compiling
from testbed.models import to_multiple
from testbed.rows import (
    CPU,
    DEVICE,
    SETTINGS,
    Function,
    answer_or_error,
    case,
    compiled,
    export,
    ranged,
)
from torchtrt_dyn import GuardWarning, enforce_guards
from torchtrt_dyn._compat import torch_tensorrt

from ..harness import each, thorough_only

RANGES = {"h": (2, 5, 7), "w": (3, 8, 12), "b": (1, 2, 3)}


def pad_if_odd(x):
    if x.shape[-1] % 2:
        x = F.pad(x, (0, 1))
    return x * 2


def only_if_even(x):
    assert x.shape[-1] % 2 == 0
    return x * 2


def checked(x):
    torch._check(x.shape[1] % 4 == 0)
    return x * 2


def guarded(name, fn, *inputs):
    return case(name, fn, *inputs, ranges=RANGES)


GUARDS = [
    guarded("parity", pad_if_odd, "h,w"),
    guarded("not a multiple", lambda x: x + 1 if x.shape[0] % 3 else x * 3, "h,w"),
    guarded("two axes", lambda x: x.T * 2 if x.shape[0] > x.shape[1] else x * 2, "h,w"),
    guarded("two inputs", lambda x, y: x + 1 if len_(x) != len_(y) else x * 3, "h", "w"),
    guarded("area", lambda x: x + 1 if x.numel() % 5 else x * 3, "h,w"),
    guarded("ratio", lambda x: x + 1 if x.shape[0] / x.shape[1] < 0.9 else x * 3, "h,w"),
    guarded("either", lambda x: x + 1 if (len_(x) > 3) | (x.shape[1] > 9) else x * 3, "h,w"),
    guarded("torch._check", checked, "h,w"),
    guarded("a count of pieces", lambda x: sum((p.sum() > 0).long() for p in x.split(5, 1)), "2,w"),
    guarded("squeeze", lambda x: x.squeeze() * 2, "b,w"),
]


def len_(x):
    return x.shape[0]


def guard_warnings(record):
    return [str(warning.message) for warning in record if warning.category is GuardWarning]


@each(GUARDS[4:])
def test_by_default_only_a_size_that_eager_refuses_is_refused(row):
    with compiled(row, "inputs") as model:
        sizes = row.every_size()
        answered = [s for s in sizes if answer_or_error(model.module, row.fn, *row.tensors(s))]
    assert answered == [s for s in sizes if row.fn is not checked or s["w"] % 4 == 0]


@each(GUARDS)
def test_enforced_guard_leaves_only_eagers_answer_or_an_error(row):
    with warnings.catch_warnings(), enforce_guards():
        warnings.simplefilter("error", GuardWarning)
        warnings.filterwarnings("ignore", "Export narrowed")
        with compiled(row, "inputs") as model:
            assert len(model.result.engines) == 1 and not model.result.left_to_pytorch
            answered = {
                answer_or_error(model.module, row.fn, *row.tensors(size))
                for size in row.every_size()
            }
    assert answered == {True, False}


def test_warning_has_the_condition_a_size_and_the_line():
    row = guarded("even", only_if_even, "h,w")
    with pytest.warns(GuardWarning) as record, compiled(row):
        pass
    (message,) = guard_warnings(record)
    assert "(inputs_0.shape[1] % 2) == 0" in message and "inputs_0.shape[1] = 7" in message
    assert "test_guards.py" in message and "assert x.shape[-1] % 2" in message


SOUND = [
    case("batch of 1", lambda x: F.group_norm(x, 2).flatten(2).mT.reshape(-1, 4), "b,4,h,w"),
    case("unshuffle", lambda x: F.pixel_unshuffle(to_multiple(x, 4, "reflect"), 4), "b,3,h,w"),
    case("crop", lambda x: to_multiple(x, 4, "constant")[..., : x.shape[3] // 2], "b,3,h,w"),
    case("order of strides", lambda x: F.max_pool2d(x, 3).mT.relu(), "b,2,h,w"),
    case("proved branch", lambda x: x + 1 if x.shape[1] > 2 else x, "b,w"),
]


@each(SOUND)
def test_harmless_guards_neither_warn_nor_refuse(row):
    with warnings.catch_warnings(), enforce_guards():
        warnings.simplefilter("error", GuardWarning)
        with compiled(row, "inputs", device=CPU) as model:
            assert not any(layer.type_name == "ASSERTION" for layer in model.layers)
            for sizes in row.sweep(model.letters):
                assert answer_or_error(
                    model.module, row.fn, *row.tensors(sizes, CPU), tolerance=1e-5
                )


def test_a_batch_of_one_is_traced_even_where_guards_are_enforced():
    row = case("one", lambda x: x * 3 if x.shape[0] == 1 else x * 2, "b,w")
    with enforce_guards(), compiled(row, "inputs") as model:
        model.assert_matches_eager({"b": 1})


def test_declared_relations_are_enforced():
    row = case("declared", lambda x, y: (x * 2 if len_(x) % 2 else x + len_(y), y * 2), "2*n", "n")
    with enforce_guards(), compiled(row) as model:
        for n, m in [(6, 3), (7, 3), (6, 4)]:
            inputs = torch.rand(n, device=DEVICE), torch.rand(m, device=DEVICE)
            assert answer_or_error(model.module, row.fn, *inputs) == (n == 2 * m)


def compile_program(program, *inputs):
    with compiling(DEVICE):
        return torch_tensorrt.dynamo.compile(program, inputs=inputs, **SETTINGS)


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    return torch.export.load(file)


def automatic(model, x):
    return torch.export.export(model, (x,), dynamic_shapes=(({1: Dim.DYNAMIC(min=3, max=12)},),))


def strict(model, x):
    sizes = (({1: Dim("w", min=3, max=12)},),)
    return torch.export.export(
        model,
        (x,),
        dynamic_shapes=sizes,
        strict=True,
        prefer_deferred_runtime_asserts_over_guards=True,
    )


def ours(model, x):
    return torchtrt_dyn.export(model, [ranged(2, (3, 8, 12))])


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("exporter", [automatic, strict, ours])
def test_every_kind_of_export_keeps_its_guard(exporter, saved):
    x = torch.rand(2, 8, device=DEVICE)
    program = exporter(Function(pad_if_odd), x)
    program = reloaded(program) if saved else program
    widths = range(3, 13)

    def answered(module):
        inputs = (torch.rand(2, w, device=DEVICE) for w in widths)
        return [x.shape[1] for x in inputs if answer_or_error(module, pad_if_odd, x)]

    with enforce_guards():
        assert answered(compile_program(program, x)) == [4, 6, 8, 10, 12]
    if exporter is ours:
        assert answered(compile_program(program, x)) == list(widths)
    else:
        with pytest.warns(GuardWarning, match="% 2"):
            assert answered(compile_program(program, x)) == [4, 6, 8, 10, 12]


def test_a_saved_guard_does_not_depend_on_the_path_of_the_script():
    x = torch.rand(2, 8, device=DEVICE)
    # The pack stores only the model's own branches. This guard is an operator's.
    model = Function(lambda x: x[:, -6:] * 2)
    program = reloaded(automatic(model, x))
    scope = {"compile_program": compile_program, "program": program, "x": x}
    with pytest.warns(GuardWarning):
        exec(compile("module = compile_program(program, x)", "torchao/run.py", "exec"), scope)
    assert not answer_or_error(scope["module"], model, x[:, :4])


def tiled_by_its_length(x):
    return x.tile(x.shape[-1])


# Each has a length of 1 at the opt size, and PyTorch's broadcasting would make that static.
WORN_DOWN = [
    case(name, lambda x, fn=fn: tiled_by_its_length(fn(x)), "2,3,w", ranges={"w": (3, 4, 12)})
    for name, fn in {
        "roll": lambda x: x[..., ::4].roll(1, -1),
        "add": lambda x: F.max_pool1d(x, 3) + 1,
        "transposed": lambda x: x[..., 2::2].mT.relu().mT,
        "flattened": lambda x: x[..., ::4].flatten(1),
    }.items()
]


@each(WORN_DOWN)
def test_a_length_of_one_at_the_opt_size_stays_dynamic(row):
    with warnings.catch_warnings():
        warnings.simplefilter("error", GuardWarning)
        with compiled(row, "inputs") as model:
            for sizes in row.every_size():
                model.assert_matches_eager(sizes)


def test_a_length_of_one_in_a_plain_export_is_never_wrong():
    row = WORN_DOWN[1]
    (x,) = row.tensors()
    sizes = (({2: Dim.DYNAMIC(min=3, max=12)},),)
    program = torch.export.export(
        Function(row.fn),
        (x,),
        dynamic_shapes=sizes,
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    with pytest.warns(GuardWarning, match=r"torchtrt_dyn\.export"):
        module = compile_program(program, ranged(2, 3, (3, 4, 12)))
    sizes = row.every_size()
    assert [n["w"] for n in sizes if answer_or_error(module, row.fn, *row.tensors(n))] == [3, 4, 5]


def test_guard_outside_a_narrower_profile_does_not_warn():
    row = guarded("area", lambda x: x + 1 if x.numel() < 60 else x * 3, "h,w")
    with warnings.catch_warnings():
        warnings.simplefilter("error", GuardWarning)
        compile_program(export(row), ranged((2, 5, 6), (3, 8, 9)))


def test_enforcing_a_model_that_splits():
    row = guarded("split", lambda x: pad_if_odd(x.lgamma()).lgamma(), "h,w")
    with enforce_guards(), compiled(row) as model:
        assert answer_or_error(model.module, row.fn, *row.tensors({"w": 6}))
        assert not answer_or_error(model.module, row.fn, *row.tensors({"w": 7}))


@thorough_only
def test_warning_reaches_a_user_who_set_up_no_logging():
    code = "import torchtrt_dyn.blockers as e; e.warn(e.Blocker('guard', 'a problem', None, ''))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.count("GuardWarning: a problem") == 1


@pytest.mark.parametrize("rounding", [math.floor, math.ceil, math.trunc, round])
def test_a_guard_on_a_rounded_ratio_is_enforced(rounding):
    def fn(x):
        return x + 1 if rounding(x.shape[0] / 4) % 2 else x - 1

    with compiling(DEVICE), enforce_guards():
        engine = torchtrt_dyn.compile(Function(fn), [ranged((2, 8, 30))], **SETTINGS)
    answered = [
        n for n in range(2, 31) if answer_or_error(engine, fn, torch.ones(n, device=DEVICE))
    ]
    assert answered == [n for n in range(2, 31) if rounding(n / 4) % 2 == 0]


def test_enforced_guard_adds_no_noise_to_the_log(caplog):
    with compiling(DEVICE):
        torchtrt_dyn.compile(Function(pad_if_odd), [ranged((2, 8, 30))], **SETTINGS)
    assert "unparsable" not in caplog.text
