"""Functions that take only a plain number, where a model passes a size."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import torchtrt_dyn
from testbed.engines import compiling
from testbed.rows import DEVICE, Function, assert_one_engine, assert_same, case, ranged

from ..harness import each, each_sampling


def rows(inputs, functions):
    return [case(name, fn, inputs, tolerance=1e-5) for name, fn in functions.items()]


def half(x):
    return x.shape[2] // 2


POOLS = {
    "whole image": lambda x: F.avg_pool2d(x, x.shape[2:], stride=1),
    "columns": lambda x: F.max_pool2d(x, kernel_size=(x.shape[2], 1)),
    "one axis": lambda x: F.max_pool1d(x[:, 0], x.shape[3]),
    "volume": lambda x: F.avg_pool3d(x, x.shape[1:]),
    "generalized mean": lambda x: F.lp_pool2d(x.abs(), 3, x.shape[2:]),
}


@each_sampling(rows("b,3,h,w", POOLS), "inputs", "compile")
def test_a_pooling_by_a_size(row, entry):
    with torchtrt_dyn.enforce_guards():
        assert_one_engine(row, entry)


@each(
    rows(
        "b,3,h,w",
        {
            "halves": lambda x: F.avg_pool2d(x, (half(x), 2)),
            "rows stay": lambda x: F.adaptive_max_pool2d(x, (None, 1)),
            "new_tensor": lambda x: x[..., :2] * x.new_tensor([x.shape[3], x.shape[2]]),
            "as_tensor": lambda x: x * torch.as_tensor(data=x.shape[2], device=x.device),
            "a list as an index": lambda x: x[:, :, [0, half(x), x.shape[2] - 1]],
            "divmod": lambda x: x[:, :, : divmod(x.shape[2], 4)[0]] * divmod(50, x.shape[3])[1],
            "low bits": lambda x: x[:, :, : x.shape[2] & ~3] * (3 & x.shape[3]),
            "roots": lambda x: x[:, :, : math.isqrt(x.shape[2])] / np.sqrt(x.shape[3]),
            "rounded by NumPy": lambda x: x[:, :, : int(np.round(x.shape[2] * 0.6))] + 1,
            "one_hot": lambda x: F.one_hot(x.argmax(3), x.shape[3]),
            "fftfreq": lambda x: x * torch.fft.fftfreq(x.shape[3], 0.5, device=x.device),
            "rfftfreq": lambda x: x.sum() * torch.fft.rfftfreq(x.shape[3], device=x.device),
            "a diagonal": lambda x: (x[0, 0] + 1).fill_diagonal_(9),
            "scale": lambda x: F.scaled_dot_product_attention(x, x, x, scale=1 / x.shape[2]),
        },
    )
)
def test_one_trace_serves_every_size(row):
    with torchtrt_dyn.enforce_guards():
        assert_one_engine(row, "inputs")


def in_steps(x):
    y = torch.zeros_like(x)
    for i in range(0, x.shape[1], 16):
        y[:, i : i + 16] = x[:, i : i + 16].cumsum(1)
    return y


def padded_in_a_loop(x):
    while x.shape[1] % 2:
        x = F.pad(x, (0, 1))
    return x + 1


def causal_if_long(x):
    q = x[:, None, :, None].expand(-1, -1, -1, 16)
    return F.scaled_dot_product_attention(q, q, q, is_causal=x.shape[1] > 20)


@each(
    rows(
        "b,w",
        {
            "range": in_steps,
            "while": padded_in_a_loop,
            "is_causal": causal_if_long,
            "a bool as an index": lambda x: x * [2, 3][x.shape[1] > 20],
            "is True": lambda x: x * (2 if (x.shape[1] > 20) is True else 3),
        },
    )
)
def test_a_few_traces_serve_every_size(row):
    assert_one_engine(row, "inputs")


def assert_exact_at_every_length(fn):
    with compiling(DEVICE) as result:
        engine = torchtrt_dyn.compile(Function(fn), [ranged((1, 8, 64))], min_block_size=1)
    assert len(result.engines) == 1 and not result.left_to_pytorch
    for n in range(1, 65):
        assert_same(engine(x := torch.zeros(n, device=DEVICE)), fn(x))


def test_whole_steps_of_linspace_are_whole_at_every_length():
    def fn(x):
        return x + torch.linspace(0, len(x) - 1, len(x), device=x.device).long()

    assert_exact_at_every_length(fn)


def test_a_window_wider_than_its_axis_is_refused():
    def fn(x):
        return F.avg_pool1d(x, x.shape[0])

    with compiling(DEVICE), torchtrt_dyn.enforce_guards():
        engine = torchtrt_dyn.compile(
            Function(fn), [ranged((2, 3, 9), (4, 8, 9))], min_block_size=1
        )
    assert_same(engine(x := torch.rand(4, 9, device=DEVICE)), fn(x), 1e-6)
    with pytest.raises(RuntimeError):
        engine(torch.rand(6, 5, device=DEVICE))


def test_a_view_that_does_not_fit_the_opt_size_says_so():
    def fn(x):
        return x.view(x.shape[0] // 2, 2, x.shape[1])

    with pytest.raises(RuntimeError, match=r"\[4, 2, 10\] is invalid for input of size 90"):
        torchtrt_dyn.export(Function(fn), [ranged((4, 9, 40), (4, 10, 40))])


def test_a_share_of_a_length_is_rounded_once():
    def fn(x):
        at = torch.arange(len(x), device=x.device)
        return torch.stack([at >= len(x) * 0.6, at > abs(3.3 - len(x) * 0.7), x < len(x) * 1e-9])

    assert_exact_at_every_length(fn)


def test_the_root_of_a_size_that_float32_rounds():
    def fn(x):
        area = 5000**2 + len(x) - 4
        root = math.sqrt(area)
        return x + int(root), x + math.ceil(root), x + round(math.sqrt(area + 5000))

    assert_one_engine(case("roots", fn, "k", ranges={"k": (2, 3, 6)}), "inputs")
