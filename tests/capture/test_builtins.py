"""Library code that turns a size into a plain number, or passes it through a tensor."""

import math

import numpy as np
import torch
import torch.nn.functional as F

import torchtrt_dyn
from testbed.cost import measuring
from testbed.rows import Function, assert_one_engine, case, ranged

from ..harness import each


def scaled_if_an_integer(x):
    n = int(x.shape[1] * 1.5)
    assert isinstance(n, int) and isinstance(3, int) and not isinstance(2.5, int)
    assert np.ones(1).astype(int).dtype == np.int64 and int("7") == 7 and len([1]) == 1
    return F.pad(x, (0, n))


def frames_as_encodec_counts_them(x):
    frames = torch.ceil((x.shape[1] - torch.tensor(5)) / torch.tensor(3) + 1).to(torch.int64)
    extra = (frames - 1) * 3 + 5 - x.shape[1]
    return F.pad(x, (1, extra))[:, : x.shape[1] + extra] if extra >= 0 else x


@each(
    [
        case("isinstance", scaled_if_an_integer, "b,t"),
        case("sqrt", lambda x: x / math.sqrt(x.shape[1]), "b,t", tolerance=1e-6),
        case("min of floats", lambda x: x[:, : int(min(len(x) * 2.5, x.shape[1] / 2))] + 1, "b,t"),
        case("through tensors", frames_as_encodec_counts_them, "b,t"),
    ]
)
def test_stays_symbolic_and_waits_for_nothing(row):
    with measuring() as cost:
        assert_one_engine(row, "inputs")
    assert cost.waits == 0
    assert (
        not {"int", "float", "len", "min"} & globals().keys()
        and globals()["math"].__name__ == "math"
    )
    assert type(globals()["math"]) is type(torch)


def test_tracing_ends_where_eval_has_new_globals_each_time():
    calls = []

    def fn(x):
        calls.append(x)
        assert len(calls) < 20
        return x * eval("int(n)", {"n": x.shape[0]})

    program = torchtrt_dyn.export(Function(fn), [ranged((2, 3, 4))])
    assert len(calls) < 10 and program.module()(torch.ones(3)).tolist() == [3, 3, 3]


def test_a_model_may_hold_a_module_of_torchscript():
    model = torch.nn.Sequential(torch.jit.trace(torch.nn.Linear(3, 2), torch.ones(1, 3)))
    program, x = torchtrt_dyn.export(model, [ranged((1, 2, 4), 3)]), torch.rand(4, 3)
    torch.testing.assert_close(program.module()(x), model(x))
