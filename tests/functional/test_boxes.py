from dataclasses import replace

import pytest
import torch

from testbed.models import rois_from
from testbed.rows import assert_one_engine, assert_same, case
from torchtrt_dyn.functional import crop_and_resize, multiscale_roi_align

from ..harness import each, in_every_mode
from . import references


def crop_row(name, size, method="bilinear", layout="NCHW", outside=0.0, dtype="float"):
    def arguments(x, raw):
        """Boxes that are flipped or reach outside, and the image of each."""
        return raw[:, 1:] * 0.5 + 0.5, (raw[:, 0].abs() * 3).clamp(max=x.shape[0] - 1).int()

    def reference(x, raw):
        return references.in_layout(
            layout,
            lambda x: references.crop_and_resize(x, *arguments(x, raw), size, method, outside),
            x,
        ).to(x.dtype if x.is_floating_point() else torch.float32)

    return case(
        name,
        lambda x, raw: crop_and_resize(x, *arguments(x, raw), size, method, outside, layout),
        f"{'b,3,h,w' if layout == 'NCHW' else 'b,h,w,3'}:{dtype}",
        "k,5",
        reference=reference,
        tolerance={"float": 1e-5, "half": 2e-3, "uint8": 1e-3}[dtype],
    )


def pyramid_row(name, size, ratio=2, **canonical):
    scales = (1 / 4, 1 / 8, 1 / 16)

    def using(function):
        def fn(fine, middle, coarse, raw):
            rois = rois_from(raw, fine.shape[0], reach=16)
            return function([fine, middle, coarse], rois, size, scales, ratio, **canonical)

        return fn

    return case(
        name,
        using(multiscale_roi_align),
        *("b,3,4*d,4*h", "b,3,2*d,2*h", "b,3,d,h", "k,5"),
        reference=using(references.multiscale_roi_align),
        tolerance=1e-4,
    )


ROWS = [
    crop_row("bilinear", (3, 4), outside=-7.0),
    crop_row("nearest, channels last", [2, 5], "nearest", "NHWC"),
    crop_row("one pixel", (1, 1)),
    crop_row("half", (1, 3), dtype="half"),
    pyramid_row("pyramid", (3, 2), canonical_scale=48, canonical_level=3),
    crop_row("bytes", (2, 2), layout="NHWC", dtype="uint8"),
    pyramid_row("pyramid, adaptive", 2, ratio=-1, canonical_scale=100),
]


@each(ROWS)
def test_eager(row):
    for sizes in row.sweep(row.letters("dynamic")):
        inputs = row.tensors(sizes)
        assert_same(row.fn(*inputs), row.reference(*inputs), row.tolerance)


@in_every_mode(ROWS)
def test_compiled(row, entry, shapes):
    assert_one_engine(row, entry, shapes)


@each([replace(row, ranges={"k": (0, 3, 5)}) for row in ROWS[::4]])
def test_no_box(row):
    assert_one_engine(row, "inputs").assert_matches_eager({"k": 0})


def test_crop_of_the_whole_image_keeps_its_corners():
    image, indices = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]]), torch.tensor([0, 0])
    boxes = torch.tensor([[0.0, 0, 1, 1], [1, 1, -1, 0]])
    expected = [[[1, 1.5, 2], [2, 2.5, 3], [3, 3.5, 4]], [[4, 3.5, 3], [2, 1.5, 1], [9, 9, 9]]]
    crops = crop_and_resize(image, boxes, indices, 3, extrapolation_value=9)
    assert crops[:, 0].tolist() == expected


def test_a_box_of_a_level_s_exact_size_belongs_to_it():
    features = [torch.full((1, 1, 256 >> i, 256 >> i), float(i)) for i in range(4)]
    rois = torch.tensor([[0.0, 0, 0, n, n] for n in (0, 111, 112, 223, 224, 448, 1000)])
    pooled = multiscale_roi_align(features, rois, 1, [1 / 4, 1 / 8, 1 / 16, 1 / 32])
    assert pooled.flatten().tolist() == [0, 0, 1, 1, 2, 3, 3]


IMAGE, BOXES, INDICES = torch.zeros(1, 2, 4, 4), torch.zeros(3, 4), torch.zeros(3, dtype=torch.int)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "cubic"}, "method must be .*'cubic'"),
        ({"layout": "HWC"}, "layout must be .*'HWC'"),
        ({"image": IMAGE[0]}, r"image must have the shape .*\[2, 4, 4\]"),
        ({"boxes": torch.zeros(3, 5)}, r"boxes must have the shape \[K, 4\], not \[3, 5\]"),
        ({"box_indices": INDICES[:2]}, "box_indices has 2 entries for 3 boxes"),
        ({"box_indices": INDICES.float()}, "box_indices must hold integers"),
        ({"crop_size": (2, 0)}, "crop_size must be a positive integer, not 0"),
    ],
)
def test_crop_names_a_wrong_argument(changes, message):
    good = {"image": IMAGE, "boxes": BOXES, "box_indices": INDICES, "crop_size": 2}
    with pytest.raises(ValueError, match=message):
        crop_and_resize(**good | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rois": BOXES}, r"rois must have the shape \[K, 5\], not \[3, 4\]"),
        ({"scales": [1]}, r"scales=\[1\] needs one entry for each of 2 features"),
        ({"scales": [0.5, 1]}, r"scales=\[0.5, 1\] must halve"),
        ({"features": [IMAGE, IMAGE[:, :1]]}, "features must agree in N and C"),
        ({"features": IMAGE}, "features must be a list of tensors"),
    ],
)
def test_pyramid_names_a_wrong_argument(changes, message):
    good = {"features": [IMAGE] * 2, "rois": torch.zeros(3, 5), "scales": [1, 0.5]}
    with pytest.raises(ValueError, match=message):
        multiscale_roi_align(output_size=2, **good | changes)
