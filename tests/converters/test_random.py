"""Random draws, and other operators that people ask for."""

import pytest
import torch
import torch.nn.functional as F

import torchtrt_dyn
from testbed.rows import DEVICE, Function, assert_one_engine, case, ranged

from ..harness import each

RANDOM_OPERATORS = {
    "rand_like": (torch.rand_like, 0.5),
    "a static randn": (lambda x: x + torch.randn(500, device=x.device), 0.25),
    "bernoulli": (torch.bernoulli, 0.25),
    "multinomial": (lambda x: torch.multinomial(x[:, :4], 500, replacement=True).float(), 1.5),
    "randperm": (lambda x: x + torch.randperm(500, device=x.device) / 499, 0.75),
}


@pytest.mark.parametrize("name", RANDOM_OPERATORS)
def test_a_draw_is_fresh_at_every_call(name):
    fn, mean = RANDOM_OPERATORS[name]
    report = torchtrt_dyn.check(Function(fn), [ranged((1, 2, 8), 500, tensor_domain=(0.1, 0.9))])
    assert report.ok, str(report)
    torch.manual_seed(0)
    first, second = (report.run(torch.full((8, 500), 0.25, device=DEVICE)) for _ in range(2))
    assert not first.equal(second) and abs(first.mean() - mean) < 0.15


def chosen(fn):
    return lambda x: fn(x[x > -1])


@each(
    case(name, fn, spec, tolerance=1e-4, integers=(0, 5))
    for name, fn, spec in [
        ("one_hot", lambda i: F.one_hot(i, 5), "b,t:long"),
        ("bincount", lambda i: i.bincount(minlength=7), "t:long"),
        ("histc", lambda x: x.histc(5, -2, 2), "b,t"),
        ("nonzero_static", lambda x: torch.nonzero_static(x > 0, size=20), "b,t"),
        ("area", lambda x: F.interpolate(x, (5, 4), mode="area"), "b,2,h,w"),
        ("ceil_mode", lambda x: F.max_pool2d(x, 2, 2, 1, ceil_mode=True), "b,2,h,w"),
        ("inverse", lambda x: (x.tanh() + 4 * torch.eye(3, device=x.device)).inverse(), "b,3,3"),
        ("cummax of chosen values", chosen(lambda y: y.cummax(0).values), "t"),
    ]
)
def test_one_engine_with_no_guard(row):
    assert_one_engine(row, "inputs")
