"""What neither OpInfo's samples nor the acceptance cases reach."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchtrt_dyn
from testbed.cost import measuring
from testbed.engines import compiling
from testbed.rows import (
    DEVICE,
    SETTINGS,
    Function,
    assert_one_engine,
    assert_same,
    case,
    compiled,
    layer,
    ranged,
)

from ..harness import each


def close(name, fn, *inputs):
    return case(name, fn, *inputs, tolerance=1e-4, integers=(0, 100))


def with_state(lstm, x, h):
    return lstm(x, (h, h * 2))


@each(
    [
        close("rnn", layer(nn.RNN(3, 4, 2, nonlinearity="relu", bias=False)), "t,b,3"),
        close(
            "gru both ways", layer(nn.GRU(3, 4, 2, batch_first=True, bidirectional=True)), "b,t,3"
        ),
        close("lstm with a state", layer(nn.LSTM(3, 4), with_state), "t,b,3", "1,b,4"),
        close("lstm of one sequence", layer(nn.LSTM(3, 4)), "t,3"),
        close("lstm with a projection", layer(nn.LSTM(3, 4, proj_size=2)), "t,b,3"),
        close("lstm with a projection, alone", layer(nn.LSTM(3, 4, proj_size=2)), "t,1,3"),
        close("fft", lambda x: torch.fft.ifft(torch.fft.fft(x).conj() / (1 + 2j)).real, "b,t"),
        close("fft2", lambda x: torch.fft.fft2(x, norm="forward").abs(), "h,w"),
        close("irfft", lambda x: torch.fft.irfft(torch.fft.rfft(x, 2 * x.shape[1]) * 0.5), "b,t"),
        close("given lengths", lambda x: torch.fft.irfft(torch.fft.rfft(x, 32), 40), "b,t"),
        close("layer norm", layer(nn.LayerNorm([3, 8])), "b,t,3,8"),
        close("layer norm with no bias", layer(nn.LayerNorm(8, bias=False)), "b,8"),
        close("layer norm with no weights", lambda x: F.layer_norm(x, [8]), "b,t,8"),
        close("layer norm of one", layer(nn.LayerNorm(1)), "b,49,1"),
        close("group norm of one", layer(nn.GroupNorm(3, 3)), "t,3,1,1"),
        close(
            "vmap", lambda x: torch.vmap(lambda row: row * row.new_ones(()))(x.to(x.dtype)), "t,b"
        ),
        close("kron", lambda a, b: torch.kron(a, b), "n,m", "c"),
        close("take_along_dim", lambda x: x.take_along_dim(x.argsort(1)[:1] - 3, 1), "b,t"),
        close("a mask that repeats", lambda x, y: x.masked_select(y > -2), "n", "t,n"),
        close("phase", lambda x: torch.polar(x.abs() + 1, x / 2).angle(), "b,t"),
        close(
            "cond on a size",
            lambda x: torch.cond(x.shape[1] > 40, torch.sin, torch.cos, (x,)),
            "b,t",
        ),
        close("symbolic k", lambda x: tuple(x.topk(x.shape[1] // 3)), "b,t"),
        close(
            "bags",
            lambda i: F.embedding_bag(i, torch.eye(100, device=i.device), mode="mean"),
            "b,t:long",
        ),
        close("size over half", lambda x: (x.abs().sum() / x.numel() / 1e3).float(), "b,t"),
    ]
)
def test_one_engine(row):
    assert_one_engine(row, "inputs")


def test_adding_rows_takes_the_memory_of_the_job():
    def fn(table, positions, rows):
        return table.index_add(0, positions, rows)

    specs = [
        ranged(10_000, 64),
        ranged((1, 999, 100_000), dtype=torch.int64),
        ranged((1, 999, 100_000), 64),
    ]
    with compiling(DEVICE), measuring() as cost:
        equal = [("inputs[1].shape[0]", "inputs[2].shape[0]")]
        engine = torchtrt_dyn.compile(Function(fn), specs, equal=equal, **SETTINGS)
    assert cost.activation_bytes < 256 * 2**20
    inputs = torch.rand(10_000, 64), torch.randint(500, (5000,)), torch.rand(5000, 64)
    assert_same(engine(*(x.to(DEVICE) for x in inputs)).cpu(), fn(*inputs), 1e-4)


def test_a_nan_stays_inside_the_antialiasing_filter():
    row = case(
        "small", lambda x: F.interpolate(x, (9, 9), mode="bilinear", antialias=True), "1,1,h,w"
    )
    x = torch.rand(1, 1, 31, 40, device=DEVICE)
    x[0, 0, 11, 17] = torch.nan
    with compiled(row) as model:
        assert_same(model.module(x), row.fn(x), 1e-5)


def in_no_grad(x):
    with torch.no_grad():
        return x.squeeze() + 1


def in_autocast(x):
    with torch.autocast(x.device.type, enabled=False):
        return x.squeeze() + 1


@pytest.mark.parametrize(
    "fn",
    [in_no_grad, in_autocast, lambda x: (x + 1).squeeze_(), lambda x: torch.cross(x, x.flip(1))],
)
def test_an_axis_that_is_chosen_by_its_length_is_a_guard(fn):
    report = torchtrt_dyn.check(Function(fn), [ranged((1, 2, 4), 3)])
    assert {"guard", "range"} & {blocker.kind for blocker in report.blockers}, str(report)


def fixed(like):
    return torch.arange(48, device=like.device).view(1, 2, 3, 8).cos()


def attention(name, fn, *inputs):
    return close(name, lambda q, k: fn(F.scaled_dot_product_attention, q, k), *inputs)


@each(
    [
        attention("causal", lambda f, q, k: f(q, k, k * 2, is_causal=True), "b,2,h,8", "b,2,w,8"),
        attention("any heads", lambda f, q, k: f(q, k, k, is_causal=True), "b,c,h,8", "b,c,w,8"),
        attention("no mask", lambda f, q, k: f(q, k, k.sin()), "b,2,h,8", "b,2,h,8"),
        attention("fixed keys", lambda f, q, k: f(q, fixed(q), fixed(q)) + k, "1,2,h,8", "8"),
        attention("fixed queries", lambda f, q, k: f(fixed(k), k, k) + q, "8", "1,2,h,8"),
        attention("all fixed", lambda f, q, k: f(*[fixed(q)] * 3) + q + k, "b,2,3,8", "8"),
        attention(
            "rows that see no key",
            lambda f, q, k: f(q, k, k[..., :3], attn_mask=q[..., :1] + k[:, None, :, 0] > 1),
            "b,h,8",
            "b,w,8",
        ),
    ],
    ("inputs", "compile"),
)
def test_attention(row, entry):
    assert_one_engine(row, entry)


def test_a_part_with_only_assertions_is_no_engine():
    def fn(a, b):
        return (a.double() + b.double()).float().relu()

    specs, equal = [ranged((1, 2, 4))] * 2, [("inputs[0].shape[0]", "inputs[1].shape[0]")]
    with compiling(DEVICE) as result:
        engine = torchtrt_dyn.compile(Function(fn), specs, equal=equal, **SETTINGS)
    assert len(result.engines) == 1
    assert_same(engine(x := torch.randn(3, device=DEVICE), x), fn(x, x))
