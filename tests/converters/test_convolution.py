import math

import torch
import torch.nn.functional as F

from testbed.cost import measuring
from testbed.foldable import FOLDABLE, same
from testbed.rows import ENTRY_POINTS, assert_one_engine, case, compiled

from ..harness import each, each_sampling, in_every_mode, sampled

aten = torch.ops.aten
KERNEL = torch.linspace(-1, 1, 144).reshape(4, 4, 3, 3)


def kinds(model):
    return {layer.type_name for layer in model.layers}


def modes(model):
    sliding = (layer for layer in model.layers if layer.type_name in ("CONVOLUTION", "POOLING"))
    return [layer.padding_mode.name for layer in sliding]


@each_sampling(FOLDABLE, *ENTRY_POINTS)
def test_a_foldable_pad_costs_no_layer(fold, entry):
    model = assert_one_engine(fold.padded, entry)
    assert modes(model)[-1] == fold.mode
    # A slice of a shape, which is a vector, reads a size for a reshape.
    assert not [s for s in model.layers if s.type_name == "SLICE" and len(s.outputs[0].shape) > 1]
    if entry == "export" and fold.mode.startswith("SAME") and len(fold.padded.axes()[0]) > 3:
        assert kinds(model) <= {"CONSTANT", "CONVOLUTION", "POOLING", "IDENTITY", "CAST"}


def kernels(row):
    with measuring() as cost, compiled(row):
        return cost.kernels


@each(sampled(FOLDABLE))
def test_a_foldable_pad_adds_no_kernel(fold):
    assert kernels(fold.padded) == kernels(fold.bare)


@each([fold.padded for fold in sampled(FOLDABLE)])
def test_folded_with_static_shapes(row):
    assert "SLICE" not in kinds(assert_one_engine(row, "export", "static"))


def conv(x, **options):
    return torch.conv2d(x, KERNEL.to(x.device), **options)


def lookalike(name, fn, *inputs, **options):
    return case(name, fn, *inputs or ["b,4,h,w"], tolerance=1e-5, **options)


def same_below_30(x):
    return F.pad(same(x, 3, 2), (0, 2 * (x.shape[-1] // 30)))


LOOKALIKES = [
    lookalike("another fill", lambda x: conv(F.pad(x, (0, 1, 0, 1), value=1))),
    lookalike("a crop", lambda x: conv(F.pad(x, (-1, 1, 1, -1)))),
    lookalike("a crop at some sizes", lambda x: conv(F.pad(x, (0, 20 - x.shape[-1])))),
    lookalike("another kernel", lambda x: conv(same(x, 5, 2), stride=2)),
    lookalike("another stride", lambda x: conv(same(x, 3, 2), stride=3)),
    lookalike("another dilation", lambda x: conv(same(x, 3, 2), stride=2, dilation=2)),
    lookalike("padding of its own", lambda x: conv(same(x, 3, 2), stride=2, padding=1)),
    lookalike("same only near the example", lambda x: conv(same_below_30(x), stride=2)),
    lookalike("same on one axis", lambda x: conv(same(x, 3, 2, axes=1), stride=2)),
    lookalike("stride past the kernel", lambda x: conv(same(x, 3, 5), stride=5)),
    lookalike("channels", lambda x: conv(F.pad(x, (1, 0, 0, 0, 1, 0))), "b,3,h,w"),
    lookalike("another input", lambda x, y: conv(F.pad(x, (y.shape[0], 0))), "b,4,h,w", "n"),
    lookalike("crop between pads", lambda x: conv(F.pad(F.pad(x, (-2, 0), value=0), (2, 0)))),
    lookalike("transposed", lambda x: F.conv_transpose2d(F.pad(x, (1, 0)), KERNEL.to(x.device))),
    lookalike("zero into max", lambda x: F.max_pool2d(F.pad(x, (0, 1, 0, 1)), 3, 2)),
    lookalike("only padding", lambda x: F.max_pool2d(F.pad(x, (2, 0), value=-math.inf), 2)),
    lookalike(
        "uncounted padding",
        lambda x: F.avg_pool2d(F.pad(x, (0, 1)), 3, 1, 1, count_include_pad=False),
    ),
    lookalike("ceil_mode", lambda x: F.avg_pool2d(F.pad(x, (0, 1)), 3, 2, ceil_mode=True)),
]


@each(LOOKALIKES)
def test_what_only_looks_foldable_is_left_alone(row):
    model = assert_one_engine(row)
    assert "SLICE" in kinds(model)
    assert set(modes(model)) <= {"EXPLICIT_ROUND_DOWN"}
    for w in range(6, 49):
        model.assert_matches_eager({"w": w, "h": 6 + w % 7})


def used_thrice(x):
    x = F.pad(x, (1, 0, 0, 2))
    return conv(x), F.avg_pool2d(x, 3), x * 2


@in_every_mode([lookalike("used thrice", used_thrice, uses=aten.convolution.default)])
def test_a_pad_with_several_users(row, entry, shapes):
    assert_one_engine(row, entry, shapes)


@each(
    [lookalike("pad", lambda x: conv(same(x + 1, 3, 2), stride=2) + 1)],
    ["constant_pad_nd", "convolution"],
)
def test_a_pad_and_its_user_on_two_sides_of_an_engine(row, operator):
    with compiled(row, torch_executed_ops={f"torch.ops.aten.{operator}.default"}) as model:
        assert getattr(aten, operator).default in [n.target for n in model.result.left_to_pytorch]
        for sizes in row.sweep(model.letters):
            model.assert_matches_eager(sizes)


def ceiled(name, pool, x, *arguments, **options):
    return case(name, lambda x: pool(x, *arguments, ceil_mode=True, **options), x, tolerance=1e-6)


@each(
    [
        ceiled("max", F.max_pool2d, "b,2,h,w", 3, 2),
        ceiled("max padded", F.max_pool2d, "b,c,h,w", (2, 4), 3, (1, 2)),
        ceiled("max past the kernel", F.max_pool1d, "c,w", 2, 5),
        ceiled("average", F.avg_pool2d, "b,2,h,w", 2),
        ceiled("average padded", F.avg_pool3d, "1,2,d,h,w", 3, 3, 1, count_include_pad=False),
    ]
)
def test_ceil_mode(row):
    assert_one_engine(row)


@in_every_mode(
    [
        case("max", lambda x: F.max_pool1d(x, 3, 2, 1), "b,c,t", uses=aten.max_pool1d.default),
        case("max by default", lambda x: F.max_pool1d(x, 2), "3,t", uses=aten.max_pool1d.default),
        case(
            "average",
            lambda x: F.avg_pool1d(x, 4, 3, 2, count_include_pad=False),
            "b,3,t",
            uses=aten.avg_pool1d.default,
            tolerance=1e-6,
        ),
    ]
)
def test_pooling_along_one_axis(row, entry, shapes):
    assert_one_engine(row, entry, shapes)
