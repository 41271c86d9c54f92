import pytest
import torch
from torchvision.ops import roi_align

import torchtrt_dyn
from testbed.cost import measuring
from testbed.engines import compiling
from testbed.models import rois_from
from testbed.rows import DEVICE, SETTINGS, Function, assert_one_engine, case, ranged, using
from torchtrt_dyn.functional import crop_and_resize, multiscale_roi_align

from ..harness import each, in_every_mode, thorough_only


def row(name, *arguments, x="b,4,h,w", **options):
    def fn(x, raw):
        return roi_align(x, rois_from(raw, x.shape[0]), *arguments)

    return case(name, fn, x, "k,5", tolerance=1e-4, **options)


ROWS = using(
    torch.ops.torchvision.roi_align.default,
    row("aligned", 3, 0.5, 2, True),
    row("legacy", (2, 4), 1.0, 1),
    row("three samples, dynamic channels", 2, 1.7, 3, x="b,c,h,w"),
    row("adaptive", 3, 1.0, -1, True),
    row("adaptive legacy", (1, 5), 2.5),
    row("adaptive with tiny boxes", 2, 0.05, 0, True),
    case(
        "flipped boxes",
        lambda x, r: [
            roi_align(x, rois_from(r, 1).flip(1)[:, [4, 1, 0, 3, 2]], 2, 1, n, True)
            for n in (2, -1)
        ],
        "1,2,h,w",
        "k,5",
        tolerance=1e-4,
    ),
    case(
        "list of boxes",
        lambda x, a, b: roi_align(x, [a.abs() * 5, b.abs() * 9], 2, sampling_ratio=2),
        "2,3,h,w",
        "k,4",
        "n,4",
        tolerance=1e-4,
    ),
)


@in_every_mode(ROWS)
def test_roi_align(row, entry, shapes):
    assert_one_engine(row, entry, shapes)


FEW = {"k": (0, 3, 5), "h": (1, 4, 6), "w": (1, 5, 6)}


@each([row("fixed", 2, 1.0, 2, ranges=FEW), row("adaptive", 2, ranges=FEW)])
def test_no_box_or_one_on_a_map_of_one_pixel(row):
    model = assert_one_engine(row, "inputs")
    for k in (0, 1):
        model.assert_matches_eager({"k": k})


@in_every_mode([case("none", lambda x, r: roi_align(x, r, 2, 1.0, 2), "b,2,h,w", "0,5")])
def test_never_a_box(row, entry, shapes):
    assert_one_engine(row, entry, shapes)


def crop(x, rois):
    return crop_and_resize(x, rois[:, 1:], rois[:, 0].int(), 14)


def pyramid(x, rois):
    features = [x[..., :: 2**i, :: 2**i] for i in range(4)]
    return multiscale_roi_align(features, rois, 7, [1 / 4, 1 / 8, 1 / 16, 1 / 32])


@pytest.mark.parametrize(
    "pool",
    [
        pytest.param(lambda x, rois: roi_align(x, rois, 7, 0.25, 2), id="fixed"),
        pytest.param(lambda x, rois: roi_align(x, rois, 7, 0.25), id="adaptive"),
        pytest.param(crop, id="crop", marks=thorough_only),
        pytest.param(pyramid, id="pyramid", marks=thorough_only),
    ],
)
def test_memory_is_in_proportion_to_the_job(pool):
    def activation_bytes(boxes):
        inputs = [ranged(1, 256, (50, 100, 200), (50, 100, 336)), ranged((1, 100, boxes), 5)]
        with measuring() as cost, compiling(DEVICE) as result:
            torchtrt_dyn.compile(Function(pool), inputs, **SETTINGS)
        assert (len(result.engines), result.left_to_pytorch) == (1, [])
        return cost.activation_bytes

    usual = activation_bytes(1000)
    assert usual < 2**30
    assert activation_bytes(10_000) <= 10 * usual
