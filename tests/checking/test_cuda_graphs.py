import pytest
import torch

import torchtrt_dyn
from testbed.rows import Function, layer, ranged
from torchtrt_dyn._compat import BINDS_EMPTY_OUTPUTS

EMPTY = None if BINDS_EMPTY_OUTPUTS else "an output that may be empty"


@pytest.mark.parametrize(
    ("fn", "obstacle"),
    [
        (lambda x: x.index_add(0, x.argmax(1) % 2, x.cumprod(0)), None),
        (layer(torch.nn.LSTM(3, 4)), "a loop, in aten.lstm"),
        (lambda x: x[x > 0], "a size that depends on values, in aten.index"),
        (lambda x: (x + 1, x[4:] * 2), EMPTY),
    ],
)
def test_the_report_says_what_prevents_capture(fn, obstacle):
    report = torchtrt_dyn.check(Function(fn), [ranged((2, 6, 9), 3)])
    said = report.as_json()["cuda_graph"]
    assert report.ok and said["can_be_captured"] == (obstacle is None), str(report)
    assert len(said["obstacles"]) == bool(obstacle)
    assert (obstacle or "Nothing in the engine keeps it") in str(report)
