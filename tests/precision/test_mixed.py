"""Half and mixed precision mean what they say, and stay as exact as eager."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchtrt_dyn
from testbed.engines import compiling
from testbed.rows import DEVICE, Function, assert_one_engine, case, layer, ranged
from torchtrt_dyn._compat import RELEASE, torch_tensorrt

from ..harness import each
from .models import mlp, products, rows


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(50, 32), nn.LayerNorm(32)
        self.qkv, self.out = nn.Linear(32, 96), nn.Linear(32, 8)

    def forward(self, ids):
        x = self.norm(self.table(ids))
        q, k, v = self.qkv(x).view(*ids.shape, 3, 2, 16).permute(2, 0, 3, 1, 4).unbind()
        return self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2) + x)


@pytest.mark.parametrize(
    ("settings", "precision"),
    [
        ({"enable_autocast": True}, "float16"),
        ({"enabled_precisions": {torch.half}}, "float16"),
        ({"enabled_precisions": [torch.float32, torch.bfloat16]}, "bfloat16"),
    ],
)
def test_a_transformer_multiplies_in_half(settings, precision):
    ids = ranged((1, 2, 3), (1, 5, 9), dtype=torch.int64, tensor_domain=(0, 50))
    report = torchtrt_dyn.check(Attending().eval(), [ids], **settings)
    assert report.ok and list(products(report)) == [precision], str(report)
    assert report.as_json()["outputs"][0]["dtype"] == "float32"


def test_every_entry_point_honours_enabled_precisions():
    x, options = torch.rand(2, 5, 64, device=DEVICE), {"enabled_precisions": {torch.half}}
    options |= {"min_block_size": 1}
    torch.compiler.reset()
    with compiling(DEVICE), torch.no_grad():
        for module in (
            torch_tensorrt.compile(mlp(), inputs=rows(), **options),
            torch.compile(mlp(), backend="tensorrt", options=options),
        ):
            assert 1e-5 < (module(x) - mlp()(x)).abs().max() < 1e-2


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"enabled_precisions": {torch.int8}}, "Quantize the model"),
        ({"enabled_precisions": {torch.half}, "enable_autocast": False}, "model.half()"),
        ({"autocast_low_precision_type": torch.half}, "enable_autocast=True"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(settings, advice):
    with pytest.raises(ValueError, match=advice):
        torchtrt_dyn.check(mlp(), rows(), **settings)


def test_autocast_in_forward():
    def call(model, x):
        with torch.autocast("cuda"):
            return model(x).softmax(-1)

    report = torchtrt_dyn.check(layer(mlp(), call), rows())
    assert report.ok and products(report) == {"float16": 2}, str(report)


# In half, each of these would overflow or vanish on its way to a result that fits.
WIDE = {
    "mean": lambda x: (x.abs() * 20_000).clamp(max=6e4).mean(-1),
    "variance": lambda x: (x * 90).var(-1) / 8,
    "norm": lambda x: (x * 3000).norm(dim=-1),
    "normalize": lambda x: F.normalize(x * 3000, dim=-1),
    "layer_norm": lambda x: F.layer_norm(x * 3000, [16]),
    "group_norm": lambda x: F.group_norm(x * 3000, 1),
    "instance_norm": lambda x: F.instance_norm(x * 3000),
    "rms_norm": lambda x: F.rms_norm(x * 3000, [16], eps=1e-6),
    "tiny rms_norm": lambda x: F.rms_norm(x * 1e-4, [16], eps=1e-12),
    "log_softmax": lambda x: (x * 300).log_softmax(-1),
    "logsumexp": lambda x: (x * 300).logsumexp(-1),
    "softplus": lambda x: F.softplus(x * 9),
    "mish": lambda x: F.mish(x * 9),
    "gelu": lambda x: F.gelu(x * 300, approximate="tanh"),
    "hardswish": lambda x: F.hardswish(x * 9000),
    "large scalar": lambda x: x * 1e-3 * 1e6,
    "small scalar": lambda x: x * 9000 * 1e-8 * 1e4,
    "large divisor": lambda x: x * 9000 / 1e5,
    "hypot": lambda x: torch.hypot(x * 3000, x * 2000),
    "addcmul": lambda x: torch.addcmul(x, x * 300, x * 300, value=1e-3),
    "pooling": lambda x: F.avg_pool1d((x.abs() * 20_000).clamp(max=6e4), 4),
    "adaptive pooling": lambda x: F.adaptive_avg_pool1d((x.abs() * 20_000).clamp(max=6e4), 3),
    "cosine": lambda x: F.cosine_similarity(x * 300, x.flip(-1) * 300 + 9, -1),
    "log1p": lambda x: (x * 1e-4).log1p() * 1e4,
    "expm1": lambda x: (x * 1e-4).expm1() * 1e4,
}


@each(case(name, fn, "b,3,16:half", tolerance=1e-2) for name, fn in WIDE.items())
def test_half_is_as_exact_as_eager(row):
    assert_one_engine(row, "inputs")


def test_a_table_that_depends_on_sizes_is_as_exact_as_float32():
    def fn(x):
        angles = torch.arange(x.shape[0], dtype=torch.float64, device=x.device) * 1000.1
        return x + angles.cos().float()

    assert_one_engine(
        case("angles", fn, "n", ranges={"n": (2, 50, 5000)}, tolerance=1e-5), "inputs"
    )


def test_a_float64_input_needs_truncate_double():
    model, x = Function(lambda x: x.sin() * 2 + 1), ranged((1, 2, 3), 4, dtype=torch.float64)
    assert "truncate_double=True" in torchtrt_dyn.check(model, [x]).blockers[0].advice


@pytest.mark.skipif(RELEASE < (2, 14), reason="Torch-TensorRT has no complex inputs yet")
def test_complex128_with_truncate_double():
    model = Function(lambda x: torch.fft.rfft(x.double()).abs().float())
    report = torchtrt_dyn.check(model, [ranged((1, 2, 3), 8)], truncate_double=True)
    assert report.verdicts == {"agrees"}, str(report)


def test_angles_in_float64_that_are_repeated():
    def fn(x):
        angles = (torch.arange(len(x), device=x.device) + 10**6).double()[:, None] * 0.1
        return angles.repeat_interleave(2, -1).tile(1, 2).cos().float() + x

    assert_one_engine(case("angles", fn, "t,4", tolerance=1e-5), "inputs")
