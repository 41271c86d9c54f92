"""A report says each thing once, and nothing else is printed beside it."""

import logging

import torch
from torch import nn

import torchtrt_dyn
from testbed.rows import layer, ranged
from torchtrt_dyn.checking.grouping import numbered_together, telling_inputs

from .test_planted_faults import same


def test_like_tensors_share_a_line():
    keys = [("input", f"keys_{n} float32 [1..3, 8]") for n in range(12)]
    others = [("input", "keys_12 float32 [1..3, 16]"), ("output", "keys_0 float32 [1..3, 8]")]
    assert numbered_together([*keys, *others]) == [
        "input keys_0 float32 [1..3, 8], and 11 more like it",
        *map(" ".join, others),
    ]
    assert numbered_together(keys[:2]) == list(map(" ".join, keys[:2]))


def test_a_run_shows_one_input_of_each_shape_that_varies():
    runs = [{"scale": [1], "ids": [n], "keys": [n, 8], "values": [n, 8]} for n in (1, 2)]
    assert telling_inputs(runs) == ["ids", "keys"]


def test_tied_weights_count_once():
    def weight_bytes(is_tied):
        table, head = nn.Embedding(1000, 16), nn.Linear(16, 1000, bias=False)
        head.weight = table.weight if is_tied else head.weight
        ids = ranged((1, 2, 3), dtype=torch.int64, tensor_domain=(0, 1000))
        report = torchtrt_dyn.check(layer(nn.Sequential(table, head)), [ids])
        assert report.ok, str(report)
        return report.as_json()["weight_bytes"]

    one = 1000 * 16 * 4
    assert (weight_bytes(True) // one, weight_bytes(False) // one) == (1, 2)


def helper(x):
    return same(x.sin(), 1.5)


class CallingAHelper(nn.Module):
    def forward(self, x):
        return helper(x) + 1


def test_the_first_difference_names_the_line_in_a_helper_function():
    report = torchtrt_dyn.check(CallingAHelper(), [ranged((1, 2, 3), 4)])
    source = report.as_json()["first_difference"]["source"]
    assert f"test_report_length.py:{helper.__code__.co_firstlineno + 1}" in source
    assert "return same(x.sin(), 1.5)" in source and source in str(report)


def test_an_input_with_no_dtype_is_not_warned_of(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("torch_tensorrt"), "propagate", True)
    warning = "Given dtype that does not have direct mapping"
    with caplog.at_level(logging.WARNING, "torch_tensorrt"):
        assert torchtrt_dyn.check(nn.ReLU(), [ranged((1, 2, 3), 4)]).ok
        assert warning not in caplog.text
        with torchtrt_dyn.disabled():
            ranged((1, 2, 3), 4)
        assert warning in caplog.text, "stock no longer warns, or its log is not seen here"
