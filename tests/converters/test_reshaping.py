import torch
import torch.nn.functional as F

from testbed.cost import measuring
from testbed.rows import DEVICE, ENTRY_POINTS, assert_one_engine, case, using

from ..harness import each_sampling, in_every_mode

aten = torch.ops.aten
KERNEL = torch.linspace(-1, 1, 2 * 6).reshape(2, 6, 1, 1)


def tokens_to_image(x):
    b, h, w, _ = x.shape
    image = x.flatten(1, 2).mT.reshape(b, -1, h, w)
    return F.conv2d(image, KERNEL.to(x.device))


def video_patches(x):
    b, _, t, h, w = x.shape
    x = x.view(b, -1, 2, 2, 2, t, 1, h, w).permute(0, 1, 5, 6, 2, 7, 3, 8, 4).contiguous()
    return x.view(b, -1, 2 * t, 2 * h, 2 * w)


def reversed_axes(x):
    cubes = x.reshape(x.shape[0], *[2] * 9, -1)
    return cubes.permute(10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0).reshape(-1, x.shape[0])


def rotary(x):
    pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
    turn = torch.polar(torch.ones(2), torch.tensor([0.5, 2.0])).to(x.device)
    return torch.view_as_real(pairs[:, 1:] * turn.unsqueeze(0)).flatten(2)


ROWS = [
    *using(
        aten._reshape_copy.default,
        case("inferred_channels", tokens_to_image, "b,h,w,6", tolerance=1e-5),
        case("inferred_length", lambda x: x.view(-1, 2, x.shape[1]), "2*h,w"),
        case("inferred_empty", lambda x: x[:, :0].reshape(-1, 3), "h,w"),
        case("rank_9", video_patches, "b,16,n,d,m"),
        case("rank_11_reversed", reversed_axes, "c,512,n"),
    ),
    case("squeeze", lambda x: x.unsqueeze(-1).squeeze(1), "c,1,h", uses=aten.unsqueeze.default),
    *using(
        aten.cat.default,
        case("stack", lambda x: torch.stack([x, -x], -1), "b,h"),
        case("cat_promotes", lambda x, y: torch.cat([x, y], 1), "b,h:half", "b,w"),
        case("cat_empty", lambda x: torch.cat([x[:, :0], x, x.new_zeros(0), x], 1), "b,h"),
    ),
]


@in_every_mode(ROWS)
def test_reshaping(row, entry, shapes):
    assert_one_engine(row, entry, shapes)


MADE_FROM_SIZES = [
    *using(
        aten.full.default,
        case("zeros", lambda x: x.new_zeros(x.shape[1], 2, x.shape[0]), "b,h:half"),
        case("full_of_a_size", lambda x: torch.full_like(x, x.shape[1]), "b,h:long"),
    ),
    *using(
        aten.arange.start_step,
        case("arange", lambda x: x + torch.arange(x.shape[1], device=x.device), "b,h"),
        case("arange_halves", lambda x: torch.arange(0, x.shape[0] / 2, 0.5, device=x.device), "t"),
        case("arange_floats", lambda x: torch.arange(x.shape[0], -1, -1.5, device=x.device), "t"),
        case(
            "arange_to_a_float",
            lambda x: torch.arange(x.shape[0] / 2, dtype=torch.int32, device=x.device),
            "t",
        ),
        case("arange_down", lambda x: torch.arange(x.shape[0], -3, -4, device=x.device), "t"),
    ),
]


@each_sampling(MADE_FROM_SIZES, *ENTRY_POINTS)
def test_tensors_made_from_sizes(row, entry):
    assert_one_engine(row, entry)


def test_complex_numbers_that_stock_rewrites():
    assert_one_engine(case("rotary", rotary, "b,t,4", tolerance=1e-5))


def test_a_reshape_shows_that_the_lengths_of_two_inputs_are_equal():
    weight = torch.linspace(-0.1, 0.1, 32 * 32, device=DEVICE).view(32, 32)

    def attend(x, y):
        a, b = ((z @ weight).view(*z.shape[:2], -1, 16).transpose(1, 2) for z in (x, y))
        return (a @ b.mT).softmax(-1) @ b

    with measuring() as cost:
        assert_one_engine(case("two inputs", attend, "b,t,32", "b,t,32", tolerance=1e-4))
    assert not any("TranRepl" in name for name in cost.kernel_names)
