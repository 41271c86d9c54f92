"""An item that a model puts into its caller's list or dict is never lost in silence."""

import re

import pytest
import torch

import torchtrt_dyn
from testbed.rows import DEVICE, assert_same


class Stepping(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, x, state):
        return self.step(x, state)


def call(rows):
    state = {"h": torch.ones(4, device=DEVICE), "past": [torch.ones(4, device=DEVICE)], "n": 0}
    return torch.randn(rows, 4, device=DEVICE), state


def replaced(x, state):
    state["h"] = state["h"] + x.sum(0)
    return state["h"]


def appended(x, state):
    state["past"].append(x[0])
    return x + state["past"][0]


def swapped(x, state):
    state["h"], state["past"][0] = state["past"][0], state["h"]
    return x * state["h"]


def counted(x, state):
    state["n"] += 1
    return x * state["n"]


def returned(x, state):
    return replaced(x, state) * x, state


def on_a_copy(x, state):
    return replaced(x, dict(state)) * x


def used_up(x, state):
    return x + state["past"].pop()


@pytest.mark.parametrize(
    ("step", "item"),
    [(replaced, "['h']"), (appended, "['past'][1]"), (swapped, "['h']"), (counted, "['n']")],
)
def test_an_item_that_would_be_lost_is_named(step, item):
    with pytest.raises(ValueError, match=re.escape(f"its input state{item}.")):
        torchtrt_dyn.export(Stepping(step), samples=[call(2), call(5)])


@pytest.mark.parametrize("step", [returned, on_a_copy, used_up])
def test_a_model_that_loses_nothing_compiles(step):
    report = torchtrt_dyn.check(Stepping(step), samples=[call(2), call(5)])
    assert report.ok, str(report)
    x = call(3)[0]
    assert_same(report.run(x, call(3)[1]), step(x, call(3)[1]))
