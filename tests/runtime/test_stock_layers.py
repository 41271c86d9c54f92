"""The CPU evaluation covers what stock converters emit for ordinary vision and audio models."""

import torch
import torch.nn.functional as F
from torch import nn

from testbed.rows import DEVICE, assert_one_engine, case

from ..harness import each

torch.manual_seed(0)


def row(name, fn, *inputs, tolerance=2e-5, **options):
    if isinstance(fn, nn.Module):
        for tensor in fn.state_dict().values():
            if tensor.is_floating_point():
                tensor.uniform_(0.05, 0.4)
        fn = fn.eval().requires_grad_(False).to(DEVICE)
    return case(name, fn, *inputs, tolerance=tolerance, **options)


def attend(q, mask=None, **options):
    return F.scaled_dot_product_attention(q, q.cos(), q.sin(), mask, **options)


ACTIVATIONS = [F.relu, F.gelu, F.silu, F.elu, F.selu, F.softplus, F.leaky_relu, F.hardsigmoid]
ACTIVATIONS += [F.hardswish, F.relu6, torch.tanh, lambda x: F.gelu(x, approximate="tanh")]
UNARY = [torch.exp, torch.erf, torch.floor, torch.ceil, torch.round, torch.sign, torch.atan]

ROWS = [
    row("conv1d", nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2), "b,4,t"),
    row("conv2d", nn.Conv2d(3, 4, (3, 2), stride=(2, 1), padding=(1, 0), bias=False), "b,3,h,w"),
    row("conv3d", nn.Conv3d(2, 3, 3, padding=1), "b,2,d,h,6"),
    row("conv_bfloat16", nn.Conv2d(3, 4, 3).bfloat16(), "b,3,h,w:bfloat16", tolerance=3e-2),
    row("conv_half", nn.Conv2d(3, 4, 3).half(), "b,3,h,w:half", tolerance=5e-3),
    row("deconv1d", nn.ConvTranspose1d(4, 2, 4, stride=2, padding=1), "b,4,t"),
    row("deconv2d", nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2), "b,4,h,w"),
    row("max_pool", nn.MaxPool2d(3, 2, 1), "b,3,h,w"),
    row("average_pool", nn.AvgPool2d(3, 2, 1), "b,3,h,w"),
    row("average_pool_inside", nn.AvgPool2d(3, 2, 1, count_include_pad=False), "b,3,h,w"),
    row("global_pool", nn.AdaptiveAvgPool2d(1), "b,3,h,w"),
    row("batch_norm", nn.BatchNorm2d(3), "b,3,h,w"),
    row("group_norm", nn.GroupNorm(2, 6), "b,6,h,w"),
    row("instance_norm", nn.InstanceNorm1d(4, affine=True), "b,4,t"),
    row("layer_norm", lambda x: F.layer_norm(x, x.shape[1:]), "b,t,8"),
    row("linear", nn.Linear(8, 5), "b,t,8"),
    row("prelu", nn.PReLU(3), "b,3,t"),
    row("softmax", lambda x: x.softmax(1) + x.log_softmax(-1), "b,c,t"),
    row("matmul", lambda x: x @ x.mT, "b,c,t"),
    row("matrix_vector", lambda x, y: x @ y, "c,t", "t"),
    row("attention", attend, "b,2,t,8", needs_torch="2.14"),
    row("attention_causal", lambda q: attend(q, is_causal=True), "b,2,t,8", needs_torch="2.14"),
    row("attention_masked", attend, "b,2,t,8", "b,1,t,t", needs_torch="2.14"),
    row("activations", lambda x: [f(x * 3) for f in ACTIVATIONS], "b,t"),
    row("unary", lambda x: [f(x) for f in UNARY] + [x.abs().sqrt().log()], "b,t"),
    row("reductions", lambda x: (x.sum(1), x.amax((0, 2)), x.mean(2, True), x.var(1)), "b,3,t"),
    row("where", lambda x: torch.where((x > 0) & (x < 1), x, x.clamp(-0.5, 0.5) ** 2), "b,t"),
    row("nearest", lambda x: F.interpolate(x, scale_factor=2.0), "b,3,h,w"),
    row("bilinear", lambda x: F.interpolate(x, (9, 17), mode="bilinear"), "b,3,h,w"),
    row(
        "corners",
        lambda x: F.interpolate(x, (9, 17), mode="bilinear", align_corners=True),
        "b,3,h,w",
    ),
    row("bicubic", lambda x: F.interpolate(x, scale_factor=2.0, mode="bicubic"), "b,3,h,w"),
    row("grid_sample", lambda x, g: F.grid_sample(x, g, align_corners=False), "b,3,h,w", "b,4,5,2"),
    row("positions", lambda x: x + torch.arange(x.shape[1], device=x.device), "b,t"),
    row("full", lambda x: torch.cat([x, x.new_full((x.shape[0], 2), 3.0)], 1), "b,t"),
    row("lookup", lambda x, y: F.embedding((x > 0).long(), y), "b,t", "2,5"),
    row("gather", lambda x: x.gather(1, x.argmax(1, keepdim=True)), "3,9"),
    row("scatter", lambda x: x.scatter(1, x.argmax(1, keepdim=True), x.amin(1, True)), "b,t"),
    row("top_k", lambda x: tuple(x.topk(3)), "b,20"),
    row("cumsum", lambda x: x.cumsum(1), "b,7"),
    row("rearrange", lambda x: x.unsqueeze(1).flip(-1).transpose(0, 2)[1:].squeeze(1), "b,c,t"),
]


@each(ROWS)
def test_stock_layer(row):
    assert_one_engine(row)
