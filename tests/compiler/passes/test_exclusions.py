import torch
import torch.nn.functional as F

from testbed.rows import case, compiled, layer

from ...harness import each

aten = torch.ops.aten
NORMED = layer(torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1), torch.nn.BatchNorm2d(2)))
PADDED = layer(torch.nn.Conv2d(2, 2, 3), lambda m, x: m(F.pad(x, (1, 1, 1, 1))))


def row(excluded, fn, *inputs):
    return case(excluded.__name__, fn, *inputs, uses=excluded, tolerance=1e-4)


@each(
    [
        row(aten._fft_r2c.default, lambda x: torch.fft.rfft(x + 1).abs(), "b,t"),
        row(aten.constant_pad_nd.default, PADDED, "b,2,h,w"),
        row(aten._native_batch_norm_legit_no_training.default, NORMED, "b,2,h,w"),
        row(aten.sum.dim_IntList, lambda x: x[x[:, 0] > 0].sum(0), "t,3"),
        row(
            aten.scaled_dot_product_attention.default,
            lambda x: F.scaled_dot_product_attention(x, x, x + 1),
            "b,t,8",
        ),
    ],
)
def test_no_pass_rewrites_an_excluded_operator(row):
    with compiled(row, "inputs", torch_executed_ops={f"torch.ops.{row.uses}"}) as model:
        assert row.uses in [node.target for node in model.result.left_to_pytorch]
        model.assert_matches_eager({})
