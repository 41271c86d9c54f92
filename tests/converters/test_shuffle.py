import operator

import torch
import torch.nn.functional as F

from testbed.models import to_multiple
from testbed.rows import assert_one_engine, case, compiled, using

from ..harness import each, in_every_mode

aten = torch.ops.aten


def depth_to_space_dcr(x, r):
    b, c, h, w = x.shape
    x = x.view(b, r, r, c // r**2, h, w).permute(0, 3, 4, 1, 5, 2)
    return x.reshape(b, c // r**2, h * r, w * r)


def space_to_depth_nhwc(x, r):
    b, h, w, c = x.shape
    x = x.view(b, h // r, r, w // r, r, c).permute(0, 1, 3, 2, 4, 5)
    return x.reshape(b, h // r, w // r, r * r * c)


def convolve(x):
    kernel = torch.linspace(-1, 1, 2 * x.shape[1], device=x.device)
    return F.conv2d(x, kernel.reshape(2, -1, 1, 1))


UP = using(
    aten.pixel_shuffle.default,
    case("up", lambda x: F.pixel_shuffle(x, 2), "b,12,h,w"),
    case("up_unbatched", lambda x: F.pixel_shuffle(x, 3), "9,h,w"),
    case("up_dynamic_channels", lambda x: F.pixel_shuffle(x, 2), "b,4*c,h,w"),
    case("up_factor_1", lambda x: F.pixel_shuffle(x, 1), "b,3,h,w"),
    case("up_rank_7", lambda x: F.pixel_shuffle(x, 2), "b,2,n,2,4,d,m"),
    case("up_rank_8", lambda x: F.pixel_shuffle(x, 2), "b,2,1,3,2,4,d,3"),
    case("up_half", lambda x: F.pixel_shuffle(x, 4), "b,16,h,w:half"),
    case("up_uint8", lambda x: F.pixel_shuffle(x, 2), "b,4,h,w:uint8"),
    case("up_empty_batch", lambda x: F.pixel_shuffle(x[:0], 2), "n,4,h,w"),
    case("up_empty_rows", lambda x: F.pixel_shuffle(x.tile(0, 1), 2), "n,4,h,w"),
    case(
        "up_then_convolution", lambda x: convolve(F.pixel_shuffle(x, 2)), "b,12,h,w", tolerance=1e-5
    ),
    case(
        "up_after_view",
        lambda x: convolve(F.pixel_shuffle(x.view(x.shape[0], -1, *x.shape[3:]), 2)),
        "b,2,6,h,w",
        tolerance=1e-5,
    ),
)
DOWN = using(
    aten.pixel_unshuffle.default,
    case("down", lambda x: F.pixel_unshuffle(x, 2), "b,3,2*h,2*w"),
    case("down_dynamic_channels", lambda x: F.pixel_unshuffle(x, 3), "c,3*d,3*m:bool"),
    case("down_rank_7", lambda x: F.pixel_unshuffle(x, 2), "b,2,n,2,3,2*d,2*m"),
    case("down_after_pad", lambda x: F.pixel_unshuffle(to_multiple(x, 4, "reflect"), 4), "b,3,h,w"),
    case("down_after_up", lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 4), 2), "b,16,h,w"),
)
CHANNELS = using(
    aten.channel_shuffle.default,
    case("channels", lambda x: F.channel_shuffle(x, 3), "b,12,h,w"),
    case("channels_dynamic", lambda x: F.channel_shuffle(x, 2), "b,2*c,t"),
    case("channels_one_group", lambda x: F.channel_shuffle(x, 1) + 1, "b,4,t"),
    case("channels_rank_8", lambda x: F.channel_shuffle(x, 2), "b,6,1,2,n,2,1,m"),
    case("channels_empty", lambda x: F.channel_shuffle(x.tile(0, 1, 1), 2), "b,6,t"),
)
# Stock reshapes these. The pack computes their sizes, and static shapes have none to compute.
BY_HAND = [
    case("dcr_by_hand", lambda x: depth_to_space_dcr(x, 2), "b,12,h,w", uses=operator.mul),
    case(
        "nhwc_by_hand", lambda x: space_to_depth_nhwc(x, 2), "b,2*h,2*w,3", uses=operator.floordiv
    ),
]


@in_every_mode(UP + DOWN + CHANNELS)
def test_shuffle(row, entry, shapes):
    assert_one_engine(row, entry, shapes)


@each(BY_HAND, ["export", "compile"])
def test_shuffle_written_by_hand(row, entry):
    assert_one_engine(row, entry)


def test_unshuffle_of_an_empty_tensor_has_the_shape_of_the_definition():
    # Eager's CPU kernel returns an empty input as it is, against its own docs and its meta kernel.
    row = case("empty", lambda x: F.pixel_unshuffle(x.tile(0, 1, 1, 1), 2), "n,3,2*d,4")
    with compiled(row) as model:
        assert model.module(*row.tensors({"d": 7})).shape == (0, 12, 7, 2)
