"""The model's own code takes a size for the number that it is in eager."""

import numbers

import pytest
import torch

import torchtrt_dyn
from testbed.rows import answer_or_error, assert_one_engine, case, compiled

from ..harness import each

RANGES = {"n": (1, 4, 6)}


def checked_aloud(x):
    torch._assert(x.shape[0] < 99, f"{x.shape[0]} rows are too many")
    message = f"of the shape {x.shape}"
    assert x.ndim == 2, message
    return x * 2


def by_name(x):
    return x * {"4": 2, "5": 7}.get(str(x.shape[0]), 3)


def by_text(x):
    return x * 2 if f"{x.shape[0]:02}" == "05" else x * 3


@each(
    case(name, fn, "n,3", ranges=RANGES)
    for name, fn in {
        "isinstance": lambda x: x * 2 if isinstance(x.shape[0], int | float) else x * 3,
        "abstract": lambda x: x * 2 if isinstance(x.shape[0], numbers.Integral) else x * 3,
        "type": lambda x: x * 2 if type(x.shape[0]) is int else x * 3,
        "key": by_name,
        "format": by_text,
        "message": checked_aloud,
    }.items()
)
def test_takes_eagers_branch(row):
    assert_one_engine(row, "inputs")


def test_a_message_fixes_no_size():
    assert_one_engine(case("wide", checked_aloud, "t,3"), "inputs")


def test_the_larger_of_an_int_and_a_float_keeps_its_kind():
    row = case(
        "max", lambda x: x * max(x.shape[0] / 2, 1), "n:long", ranges=RANGES, integers=(0, 9)
    )
    with compiled(row, "inputs") as model:
        assert all(answer_or_error(model.module, row.fn, *row.tensors(n)) for n in row.every_size())


@each(
    [
        case("a list", lambda x: x * max([12 / n for n in x.shape]), "b,t", tolerance=1e-6),
        case("a generator", lambda x: x * min(n / 4 for n in x.shape), "b,t"),
        case("three integers", lambda x: x * max(3, x.shape[0] * 2, x.shape[1]), "b,t"),
    ]
)
def test_the_extreme_of_several_sizes_is_no_branch(row):
    with torchtrt_dyn.enforce_guards():
        assert_one_engine(row, "inputs")


@pytest.mark.parametrize("most", [200, 100_000])
def test_a_share_of_a_count_is_pythons(most):
    def fn(x):
        y = x[x > -9]
        return y[: int(len(y) * 0.7)]

    with compiled(case("share", fn, "n", ranges={"n": (2, 40, most)}), "inputs") as model:
        for n in (n for n in (10, 90, 91, 170, 180, 45_000, 65_540, 90_000) if n <= most):
            model.assert_matches_eager({"n": n})
