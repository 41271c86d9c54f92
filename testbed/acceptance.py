"""The acceptance cases: small functions that must become one engine."""

import torch
import torch.nn.functional as F
from torchvision import ops

from . import rows
from .models import to_multiple

ACCEPTANCE = []


def case(name, fn, *inputs):
    is_exact = not name.startswith(("conv/", "detect/", "window/col2im", "tile/scalar"))
    ACCEPTANCE.append(rows.case(name, fn, *inputs, tolerance=0 if is_exact else 1e-4))


def same_pad(x, kernel, stride):
    h, w = (
        torch.sym_max(((n + stride - 1) // stride - 1) * stride + kernel - n, 0)
        for n in x.shape[-2:]
    )
    return F.pad(x, (w // 2, w - w // 2, h // 2, h - h // 2))


def depth_to_space_dcr(x, r):
    b, c, h, w = x.shape
    x = x.view(b, r, r, c // r**2, h, w).permute(0, 3, 4, 1, 5, 2)
    return x.reshape(b, c // r**2, h * r, w * r)


def space_to_depth_nhwc(x, r):
    b, h, w, c = x.shape
    x = x.view(b, h // r, r, w // r, r, c).permute(0, 1, 3, 2, 4, 5)
    return x.reshape(b, h // r, w // r, r * r * c)


def boxes(raw):
    """Rows of (image 0, x1, y1, x2, y2) from any numbers; some reach past the image."""
    corner, extent = raw[:, :2].abs() * 4, raw[:, 2:].abs() * 6 + 1
    return torch.cat([raw[:, :1] * 0, corner, corner + extent], 1)


KERNEL = torch.linspace(-1, 1, 4 * 3 * 3 * 3).reshape(4, 3, 3, 3).to(rows.DEVICE)
TABLE = torch.arange(12.0).reshape(1, 3, 4).to(rows.DEVICE)

case("tile/same_rank", lambda x: x.tile(2, 1, 3), "b,c,h")
case("tile/fewer_counts", lambda x: x.tile(2), "b,c,h")
case("tile/more_counts", lambda x: x.tile(2, 1, 3), "h")
case("tile/more_counts_two_dynamic", lambda x: x.tile(2, 2, 1, 3), "h,w")
case("tile/zero_count", lambda x: x.tile(0, 2), "h")
case("tile/zero_count_last", lambda x: x.tile(0), "h,1")
case("tile/symbolic_count", lambda x, y: x.tile(y.shape[0], 2), "c,h", "n")
case("tile/symbolic_count_static_input", lambda x, y: x.repeat(y.shape[0], 1, 1), "1,4,5", "n")
case("tile/constant_by_batch", lambda x: TABLE.repeat(x.shape[0], 1, 1) + x, "b,3,4")
case("tile/to_cover", lambda x, y: x.tile((y.shape[0] + 4) // 5)[: y.shape[0]] + y, "5", "t")
case("tile/scalar", lambda x: x.sum().repeat(x.shape[0], 2), "h")
case("tile/bool", lambda x: x.tile(2, 3), "h,w:bool")
case("tile/long", lambda x: x.tile(2, 3), "h,w:long")
case("tile/bfloat16", lambda x: x.tile(2, 3), "h,w:bfloat16")
case("tile/rank_8", lambda x: x.tile(2, 1, 1, 1, 1, 1, 1, 2), "n,2,1,2,m,2,1,c")
case("tile/interleave", lambda x: x.repeat_interleave(3, dim=1), "b,c,h")
case("tile/interleave_flat", lambda x: x.repeat_interleave(2), "c,h")
case("tile/interleave_symbolic", lambda x, y: x.repeat_interleave(y.shape[0], dim=0), "c,h", "n")
case("tile/expand", lambda x, y: x.expand(y.shape[0], -1, -1, 4) + 1, "c,h,1", "n")

case("shuffle/up", lambda x: F.pixel_shuffle(x, 2), "b,12,h,w")
case("shuffle/up_unbatched", lambda x: F.pixel_shuffle(x, 3), "9,h,w")
case("shuffle/up_dynamic_channels", lambda x: F.pixel_shuffle(x, 2), "b,4*c,h,w")
case("shuffle/up_factor_1", lambda x: F.pixel_shuffle(x, 1), "b,3,h,w")
case("shuffle/up_rank_7", lambda x: F.pixel_shuffle(x, 2), "b,2,n,2,4,d,m")
case("shuffle/up_half", lambda x: F.pixel_shuffle(x, 4), "b,16,h,w:half")
case("shuffle/up_empty_batch", lambda x: F.pixel_shuffle(x[:0], 2), "n,4,h,w")
case("shuffle/down", lambda x: F.pixel_unshuffle(x, 2), "b,3,2*h,2*w")
case("shuffle/down_rank_7", lambda x: F.pixel_unshuffle(x, 2), "b,2,n,2,3,2*d,2*m")
case(
    "shuffle/down_after_pad",
    lambda x: F.pixel_unshuffle(to_multiple(x, 4, "reflect"), 4),
    "b,3,h,w",
)
case("shuffle/dcr_by_hand", lambda x: depth_to_space_dcr(x, 2), "b,12,h,w")
case("shuffle/nhwc_by_hand", lambda x: space_to_depth_nhwc(x, 2), "b,2*h,2*w,3")
case("shuffle/channels", lambda x: F.channel_shuffle(x, 3), "b,12,h,w")

for mode in ("constant", "reflect", "replicate", "circular"):
    case(f"pad/{mode}_1d", lambda x, m=mode: F.pad(x, (2, 3), m), "b,c,t")
    case(f"pad/{mode}_2d", lambda x, m=mode: F.pad(x, (1, 2, 3, 0), m), "b,3,h,w")
    case(f"pad/{mode}_3d", lambda x, m=mode: F.pad(x, (1, 2, 0, 1, 2, 1), m), "b,2,d,h,w")
    case(f"pad/{mode}_negative", lambda x, m=mode: F.pad(x, (-2, 3, 2, -1), m), "b,3,h,w")
    case(f"pad/{mode}_symbolic", lambda x, y, m=mode: F.pad(x, (y.shape[0], 1), m), "b,c,t", "n")
    case(f"pad/{mode}_zero", lambda x, m=mode: F.pad(x, (0, 0, 0, 0), m) * 2, "b,3,h,w")
for mode in ("constant", "reflect", "replicate"):
    case(f"pad/{mode}_to_multiple", lambda x, m=mode: to_multiple(x, 4, m), "b,3,h,w")
case("pad/at_least", lambda x: F.pad(x, (0, torch.sym_max(32 - x.shape[-1], 0))), "b,t")
case("pad/minus_infinity", lambda x: F.pad(x, (1, 1), value=-torch.inf), "b,t:half")
case("pad/large_long_value", lambda x: torch.constant_pad_nd(x, (1, 1), 2**40 + 1), "b,t:long")
case("pad/bool", lambda x: F.pad(x, (1, 2), value=True), "b,t:bool")
case("pad/bfloat16", lambda x: F.pad(x, (1, 2), value=0.3), "b,t:bfloat16")
case("pad/uint8", lambda x: F.pad(x, (1, 2, 1, 2), value=114), "3,h,w:uint8")
case("pad/fraction_into_int", lambda x: F.pad(x, (1, 2), value=1.5), "b,t:int")
case("pad/to_fixed_length", lambda x: F.pad(x, (0, 64 - x.shape[-1])), "b,t")
case("pad/match_skip", lambda x, y: F.pad(x, (0, y.shape[-1] - x.shape[-1])) + y, "b,c,d", "b,c,t")
case("pad/all_dimensions", lambda x: F.pad(x, (1, 0, 0, 1, 2, 2, 1, 1)), "b,c,h,w")
case("pad/empty_input", lambda x: F.pad(x[:, :0], (2, 1), value=7.0), "b,t")

case("conv/same_stride_2", lambda x: F.conv2d(same_pad(x, 3, 2), KERNEL, stride=2), "b,3,h,w")
case("conv/asymmetric", lambda x: F.conv2d(F.pad(x, (0, 1, 0, 1)), KERNEL, stride=2), "b,3,h,w")
case("conv/same_even_kernel", lambda x: F.conv2d(x, KERNEL[..., :2, :2], padding="same"), "b,3,h,w")
case("conv/reflect", lambda x: F.conv2d(F.pad(x, (1, 1, 1, 1), "reflect"), KERNEL), "b,3,h,w")
case("conv/causal", lambda x: F.conv1d(F.pad(x, (4, 0)), KERNEL[..., 0], dilation=2), "b,3,t")
case("conv/crop_then_conv", lambda x: F.conv2d(F.pad(x, (-1, 1, 1, -1)), KERNEL), "b,3,h,w")
case("conv/max_pool_zero_pad", lambda x: F.max_pool2d(F.pad(x, (0, 1, 0, 1)), 3, 2), "b,3,h,w")

case("slice/crop_to_other", lambda x, y: x[..., : y.shape[-1]] + y, "b,t", "b,d")
case("slice/centre", lambda x: x[:, x.shape[1] // 4 : -(x.shape[1] // 4)], "b,t")
case("slice/last_symbolic", lambda x, y: x[:, -y.shape[0] :], "b,t", "n")
case("slice/stop_past_end", lambda x: x[:, 3:500], "b,t")
case("slice/start_before_begin", lambda x: x[:, -500:], "b,t")
case("slice/step", lambda x: x[..., 1::2, ::3], "b,h,w")
case("slice/narrow", lambda x: x.narrow(1, x.shape[1] // 3, 4), "b,t")
case("slice/select_symbolic", lambda x: x[:, x.shape[1] // 2], "b,t")
case("slice/chunk", lambda x: x.chunk(2, 1), "b,2*t")
case(
    "slice/split_symbolic",
    lambda x, y: x.split([y.shape[0], x.shape[1] - y.shape[0]], 1),
    "b,t",
    "n",
)
case("slice/assign", lambda x, y: x.slice_scatter(y, 1, 2, 2 + y.shape[1]), "b,t", "b,d")
case("slice/flip", lambda x: x.flip(1, -1), "b,h,w")
case("slice/rot90", lambda x: x.rot90(1, (1, 2)), "b,h,w")
case("slice/roll", lambda x: x.roll((-3, 2), (1, 2)), "b,h,w")
case("slice/roll_past_size", lambda x: x.roll(50, 1), "b,h")
case("slice/roll_flat", lambda x: x.roll(5), "h,w")
case("slice/roll_half", lambda x: x.roll((x.shape[0] // 2, x.shape[1] // 2), (0, 1)), "h,w")
case("slice/diagonal", lambda x: x.diagonal(1, 1, 2), "b,h,w")

case("window/frames", lambda x: x.unfold(-1, 8, 3), "b,t")
case("window/patches", lambda x: x.unfold(2, 4, 2).unfold(3, 4, 2), "b,3,h,w")
case("window/im2col", lambda x: F.unfold(x, 3, padding=1), "b,3,h,w")
case("window/im2col_dilated", lambda x: F.unfold(x, (2, 3), dilation=(2, 1), stride=2), "b,c,h,w")
case(
    "window/col2im",
    lambda x: F.fold(F.unfold(x, 3, padding=1), x.shape[-2:], 3, padding=1),
    "b,2,h,w",
)
case(
    "window/col2im_disjoint",
    lambda x: F.fold(F.unfold(x, 2, stride=2), x.shape[-2:], 2, stride=2),
    "b,2,2*h,2*w",
)
case("window/as_strided", lambda x: x.as_strided((x.shape[0] - 3, 4), (1, 1)), "t")

case("detect/floor_log", lambda x: (x.abs() + 1).log().mul(3).floor().tile(2, 1), "k,4")
case("detect/roi_align", lambda x, r: ops.roi_align(x, boxes(r), 3, 0.5, 2, True), "1,4,h,w", "k,4")
case(
    "detect/roi_align_legacy",
    lambda x, r: ops.roi_align(x, boxes(r), (2, 4), 1.0, 1),
    "b,4,h,w",
    "k,4",
)
case(
    "detect/roi_align_adaptive",
    lambda x, r: ops.roi_align(x, boxes(r), 3, 1.0, -1, True),
    "1,4,h,w",
    "k,4",
)
case(
    "detect/resize_to_other", lambda x, y: F.interpolate(x, y.shape[-2:]) + y, "b,3,d,m", "b,3,h,w"
)
case("detect/adaptive_pool", lambda x: F.adaptive_avg_pool2d(x, (3, 5)), "b,3,h,w")
