"""The judge against trying every size, and on ranges that are too large for that."""

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchtrt_dyn
from testbed.rows import DEVICE, Function, ranged
from torchtrt_dyn._compat import FloorDiv, Max, Min, PythonMod
from torchtrt_dyn.shapes import judge
from torchtrt_dyn.shapes.boxes import Boxes
from torchtrt_dyn.shapes.evaluation import evaluate_expression
from torchtrt_dyn.shapes.intervals import Span

h, w, c = sympy.symbols("h w c", integer=True, positive=True)
PROFILE = {h: Span(1, 90, 400), w: Span(3, 77, 300)}
EVERY_SIZE = Boxes.of(PROFILE).every_point()

NUMBERS = st.integers(1, 40).map(sympy.Integer)
SIZES = st.recursive(
    st.sampled_from([h, w]),
    lambda sizes: (
        st.builds(
            lambda f, a, b: f(a, b), st.sampled_from([sympy.Add, sympy.Mul, Min, Max]), sizes, sizes
        )
        | st.builds(
            lambda f, a, b: f(a, b),
            st.sampled_from([FloorDiv, PythonMod]),
            sizes,
            NUMBERS | st.just(w),
        )
        | st.builds(lambda a, b: a - b, sizes, NUMBERS)
    ),
    max_leaves=4,
)


@given(st.sampled_from([sympy.Eq, sympy.Ne, sympy.Lt, sympy.Ge]), SIZES, SIZES | NUMBERS)
def test_it_finds_the_nearest_size_or_proves_that_there_is_none(relation, a, b):
    condition = relation(a, b, evaluate=False)
    distances = sum(abs(EVERY_SIZE[s] - PROFILE[s].opt) for s in (h, w))
    holds = np.broadcast_to(evaluate_expression(condition, EVERY_SIZE), distances.shape)
    found = judge.find([condition], PROFILE)
    assert found.is_never == (not holds.any())
    if holds.any():
        assert evaluate_expression(condition, {s: np.array(n) for s, n in found.point.items()})
        assert (
            sum(abs(n - PROFILE[s].opt) for s, n in found.point.items()) == distances[holds].min()
        )


@given(SIZES)
def test_extremes_are_those_of_every_size(size):
    values = evaluate_expression(size, EVERY_SIZE)
    assert judge.extremes(size, PROFILE) == (np.min(values), np.max(values))


def test_a_rare_size_is_found_in_a_large_range():
    point = judge.find(
        [sympy.Eq(h * w, 1080 * 1920)], dict.fromkeys((h, w), Span(8, 64, 4096))
    ).point
    assert point[h] * point[w] == 1080 * 1920


def test_what_is_too_much_work_is_unknown():
    profile = dict.fromkeys((h, w, c), Span(2, 5, 10**6))
    assert judge.find([sympy.Eq(h * h * h + w * w * w, c * c * c)], profile) == (None, False)


def test_a_branch_at_a_rare_size_gets_its_trace():
    def fn(x):
        return x.sum() * (2 if x.shape[0] * x.shape[1] == 1080 * 1920 else 1)

    report = torchtrt_dyn.check(Function(fn), [ranged((8, 64, 4096), (8, 64, 4096))])
    assert report.ok, str(report)
    assert report.run(torch.ones(1080, 1920, device=DEVICE)) == 2 * 1080 * 1920


def test_a_guard_that_is_unknown_is_asserted():
    def fn(x, y, z):
        code = (x.shape[0] * 7919 + y.shape[0] * 104729 + z.shape[0] * 1299709) % 2038074743
        return x[:1] * (2 if code * code % 2038074743 == rare else 1) + y[:1] + z[:1]

    sizes = 91_234, 87_654, 55_555
    rare = (sizes[0] * 7919 + sizes[1] * 104729 + sizes[2] * 1299709) ** 2 % 2038074743
    program = torchtrt_dyn.export(Function(fn), [ranged((2, 5, 10**5))] * 3)
    report = torchtrt_dyn.check(program)
    assert report.ok, str(report)
    with pytest.raises(RuntimeError, match="refuses"):
        report.run(*(torch.ones(n, device=DEVICE) for n in sizes))
