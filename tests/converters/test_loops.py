"""Loops, mixtures of experts, and networks on which the builder would die."""

import os
import signal

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import associative_scan

import torchtrt_dyn
from testbed.cost import measuring
from testbed.rows import CPU, DEVICE, Function, assert_one_engine, case, layer, ranged
from torchtrt_dyn._compat import trt
from torchtrt_dyn.operators.experts import grouped_mm

from ..harness import each, thorough_only

attention = F.scaled_dot_product_attention


def encoder_then(recurrent):
    encoder = nn.TransformerEncoderLayer(128, 2, 64, batch_first=True)
    return layer(nn.Sequential(encoder, recurrent), lambda model, x: model(x / 9)[0])


@each(
    [
        case("LSTM", encoder_then(nn.LSTM(128, 8, batch_first=True)), "2,t,128", tolerance=1e-3),
        case("cumprod", lambda q: attention(q, q, q).cumprod(2), "1,2,t,64", tolerance=1e-4),
    ]
)
def test_attention_before_a_loop_builds(row):
    assert_one_engine(row, "inputs")


@pytest.mark.skipif(DEVICE != CPU, reason="CUDA does not survive a fork")
def test_check_survives_a_builder_that_dies(monkeypatch):
    def dying(*_):
        os.kill(os.getpid(), signal.SIGSEGV)

    monkeypatch.setattr(trt.Builder, "build_serialized_network", dying)
    report = torchtrt_dyn.check(nn.ReLU(), [ranged((1, 2, 3))])
    assert "builder died on this network: Segmentation fault" in str(report)


def test_an_associative_scan_needs_no_loop():
    row = case(
        "sums",
        lambda x: associative_scan(torch.add, x, 0, combine_mode="generic"),
        "t,3",
        tolerance=1e-4,
        needs_torch="2.14",
    )
    assert "TRIP_LIMIT" not in {
        x.type_name for x in assert_one_engine(row, "inputs", device=CPU).layers
    }


def test_a_python_loop_says_what_to_write():
    model = Function(lambda x: torch.stack([x[i] * i for i in range(x.shape[0])]))
    assert "Use an operator on the whole" in str(torchtrt_dyn.check(model, [ranged((2, 5, 40), 3)]))


def test_repeated_sums_of_slices():
    def fn(x):
        for _ in range(30):
            x = x[1:] + x[:-1]
        return x

    assert_one_engine(
        case("sums", fn, "n:long", ranges={"n": (40, 50, 90)}, integers=(0, 9)), "inputs"
    )


def test_memory_of_experts_does_not_grow_with_tokens_times_weights():
    experts = torch.randn(4, 256, 256, dtype=torch.bfloat16, device=DEVICE)
    ends = ranged(4, dtype=torch.int32)
    with measuring() as cost:
        torchtrt_dyn.check(
            Function(lambda x, ends: torch._grouped_mm(x, experts, ends.cumsum(0).int())),
            [ranged((4, 16, 1024), 256, dtype=torch.bfloat16), ends],
        )
    assert cost.activation_bytes < 1024 * 256 * 256 * 2 / 8


@pytest.mark.parametrize(
    "name",
    ["mamba", *(pytest.param(n, marks=thorough_only) for n in ("mixtral", "mamba2", "qwen3_next"))],
)
def test_a_tiny_language_model(name):
    from benchmarks.libraries.architectures import tiny

    model, eager = tiny(f"transformers/{name}")
    report = torchtrt_dyn.check(eager, model.inputs(), equal=model.equal)
    assert report.ok, str(report)


def test_experts_with_no_more_rows_than_there_are_experts():
    weights = torch.randn(4, 32, 32, device=DEVICE)

    def fn(x):
        chosen, order = x[:, :4].argmax(1).sort()
        ends = (chosen[:, None] <= torch.arange(4, device=x.device)).sum(0).int()
        return grouped_mm(x[order // 1], weights, ends)

    assert_one_engine(case("few rows", fn, "b,32", tolerance=1e-4), "inputs")
