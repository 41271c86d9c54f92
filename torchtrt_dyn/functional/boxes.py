"""Sampling inside boxes. Pixels are read from one table, so no box gets a copy of its image."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .arguments import check_boxes, check_shape, choice, height_and_width, is_channels_last, require

# From rows [K, h] and columns [K, w] to their pixels [K, h, w, C].
Reader = Callable[[Tensor, Tensor], Tensor]

# torchvision's, so that a box of exactly a level's size belongs to it.
_LEVEL_EPSILON = 1e-6


def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: int | Sequence[int],
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    layout: str = "NCHW",
) -> Tensor:
    """`tf.image.crop_and_resize`. A box is a normalised (y1, x1, y2, x2)."""
    is_nearest = choice("method", method, "bilinear", "nearest") == "nearest"
    is_last = is_channels_last(layout)
    rows, columns = height_and_width("crop_size", crop_size)
    check_shape("image", image, *layout.upper())
    check_boxes("boxes", boxes, 4)
    check_shape("box_indices", box_indices, "K")
    if box_indices.is_floating_point():
        raise ValueError(f"box_indices must hold integers, not {box_indices.dtype}")
    count, given = boxes.shape[0], box_indices.shape[0]
    require(count == given, lambda: f"box_indices has {given} entries for {count} boxes")

    image = image if image.is_floating_point() else image.float()
    image = image if is_last else image.permute(0, 2, 3, 1)
    h, w = image.shape[1:3]
    y1, x1, y2, x2 = _coordinates(boxes, image).split(1, 1)
    y, x = _evenly(y1, y2, rows, h), _evenly(x1, x2, columns, w)
    is_inside = _crossed((y >= 0) & (y <= h - 1), (x >= 0) & (x <= w - 1))
    read = _reader(image.flatten(0, 2), box_indices.long()[:, None] * (h * w), w)
    y, x = y.clamp(min=0).clamp(max=h - 1), x.clamp(min=0).clamp(max=w - 1)
    crops = read((y + 0.5).floor(), (x + 0.5).floor()) if is_nearest else _bilinear(read, y, x)
    crops = torch.where(is_inside, crops, extrapolation_value).to(image.dtype)
    return crops if is_last else crops.permute(0, 3, 1, 2)


def _evenly(first: Tensor, last: Tensor, count: int, n: int) -> Tensor:
    """In TensorFlow's order of operations, whose rounding decides if an edge is inside."""
    if count == 1:
        return 0.5 * (first + last) * (n - 1)
    step = (last - first) * (n - 1) / (count - 1)
    return first * (n - 1) + torch.arange(count, device=step.device, dtype=step.dtype) * step


def multiscale_roi_align(
    features: Sequence[Tensor],
    rois: Tensor,
    output_size: int | Sequence[int],
    scales: Sequence[float],
    sampling_ratio: int = 2,
    canonical_scale: int = 224,
    canonical_level: int = 4,
) -> Tensor:
    """torchvision's `MultiScaleRoIAlign`. A row of `rois` is (image, x1, y1, x2, y2)."""
    bins = height_and_width("output_size", output_size)
    _check_pyramid(features, scales)
    check_boxes("rois", rois, 5)
    rois = _coordinates(rois, features[0])
    level = _levels(rois, scales, canonical_scale, canonical_level)
    if sampling_ratio <= 0:
        return _with_adaptive_sampling(features, rois, bins, scales, level)

    def of_level(values: Sequence[float], dtype: torch.dtype) -> Tensor:
        return _chosen(level, [torch.full_like(level, value, dtype=dtype) for value in values])

    tables = [x.permute(0, 2, 3, 1).flatten(0, 2) for x in features]
    starts = [sum([table.shape[0] for table in tables[:i]]) for i in range(len(tables))]
    h, w = (of_level([x.shape[axis] for x in features], torch.int64) for axis in (2, 3))
    start = of_level(starts, torch.int64) + rois[:, :1].long() * h * w
    x1, y1, x2, y2 = (rois[:, 1:] * of_level(scales, rois.dtype)).split(1, 1)
    y, y_counts = _samples(y1, y2, bins[0], sampling_ratio, h)
    x, x_counts = _samples(x1, x2, bins[1], sampling_ratio, w)
    samples = _bilinear(_reader(torch.cat(tables), start, w), y, x)
    samples = torch.where(_crossed(y_counts, x_counts), samples, 0)
    grid = samples.unflatten(2, (bins[1], sampling_ratio)).unflatten(1, (bins[0], sampling_ratio))
    return torch.mean(grid, (2, 4)).permute(0, 3, 1, 2).to(features[0].dtype)


def _check_pyramid(features: Sequence[Tensor], scales: Sequence[float]) -> None:
    if not isinstance(features, Sequence) or not features:
        raise ValueError(f"features must be a list of tensors, not a {type(features).__name__}")
    if len(scales) != len(features):
        raise ValueError(f"scales={scales} needs one entry for each of {len(features)} features")
    if any(not math.isclose(scale, scales[0] / 2**i) for i, scale in enumerate(scales)):
        raise ValueError(f"scales={scales} must halve from each feature to the next")
    for i, x in enumerate(features):
        check_shape(f"features[{i}]", x, *"NCHW")
        for axis in (0, 1):
            require(
                x.shape[axis] == features[0].shape[axis],
                lambda: f"features must agree in N and C, not {[list(f.shape) for f in features]}",
            )


def _levels(rois: Tensor, scales: Sequence[float], scale: int, level: int) -> Tensor:
    """Equation 1 of "Feature Pyramid Networks" (Lin et al., 2017), from the first feature on."""
    _, x1, y1, x2, y2 = rois.split(1, 1)
    side = ((x2 - x1) * (y2 - y1)).sqrt()
    ideal = (level + torch.log2(side / scale) + _LEVEL_EPSILON).floor()
    return ideal - int(-math.log2(scales[0]))


def _chosen(level: Tensor, options: Sequence[Tensor]) -> Tensor:
    result = options[0]
    for i in range(1, len(options)):
        result = torch.where(level >= i, options[i], result)
    return result


def _with_adaptive_sampling(
    features: Sequence[Tensor],
    rois: Tensor,
    bins: tuple[int, int],
    scales: Sequence[float],
    level: Tensor,
) -> Tensor:
    """The number of samples then depends on the box, so every level pools every box."""
    from torchvision.ops import roi_align

    pooled = [
        roi_align(x.to(rois.dtype), rois, bins, scale)
        for x, scale in zip(features, scales, strict=True)
    ]
    return _chosen(level[..., None, None], pooled).to(features[0].dtype)


def _samples(first: Tensor, last: Tensor, bins: int, ratio: int, n: Tensor) -> list[Tensor]:
    """Where RoIAlign reads along one axis, and whether each sample counts."""
    centres = (torch.arange(bins * ratio, device=n.device, dtype=first.dtype) + 0.5) / ratio
    at, n = first + centres * ((last - first).clamp(min=1) / bins), n.to(first.dtype)
    return [torch.minimum(at.clamp(min=0), n - 1), (at >= -1) & (at <= n)]


def _coordinates(boxes: Tensor, image: Tensor) -> Tensor:
    """float16 cannot tell pixel 1024 from 1024.5."""
    return boxes.to(torch.promote_types(image.dtype, torch.float32))


def _crossed(rows: Tensor, columns: Tensor) -> Tensor:
    return rows[:, :, None, None] & columns[:, None, :, None]


def _reader(table: Tensor, start: Tensor, width: Tensor | int) -> Reader:
    """`table` has a row per pixel, and each box's image begins at its row of `start`."""

    def read(y: Tensor, x: Tensor) -> Tensor:
        return torch.embedding(table, (start + y.long() * width)[:, :, None] + x.long()[:, None])

    return read


def _bilinear(read: Reader, y: Tensor, x: Tensor) -> Tensor:
    down, right = (y - y.floor())[:, :, None, None], (x - x.floor())[:, None, :, None]

    def row(at: Tensor) -> Tensor:
        left = read(at, x.floor()).to(x.dtype)
        return left + (read(at, x.ceil()) - left) * right

    top = row(y.floor())
    return top + (row(y.ceil()) - top) * down
