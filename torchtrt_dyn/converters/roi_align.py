"""torchvision's RoIAlign: a box's bin is the mean of bilinear samples. No box copies a map.

Each sample reads its own four pixels, so a NaN reaches only the bins that eager lets it reach.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import torch

from .._compat import TORCHVISION
from ..dispatch.registry import converter
from ..network.builder import Builder
from ..network.loops import repeat_while
from ..network.natives import Native
from ..network.tensor import Reduce, Tensor, Unary
from ..shapes.dim import Size, less


@dataclass(frozen=True)
class _Axis:
    """The bins of each box along one axis of the map."""

    starts: Tensor  # [K, bins, 1]
    width: Tensor  # [K, 1, 1]
    length: Size


@dataclass(frozen=True)
class _Samples:
    """Along one axis. Both are [K, bins, samples]."""

    at: Tensor
    counts: Tensor


def roi_align(
    net: Builder,
    x: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: Size,
    pooled_width: Size,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    batch, _, h, w = x.shape
    net.require(less(0, batch * h * w), "the feature map must not be empty")
    rois = net.reshape(net.cast(rois, torch.float32), (*rois.shape, 1))
    image, *corners = (net.along(rois, 1, i, 1) for i in range(5))
    x1, y1, x2, y2 = (corner * spatial_scale - (0.5 if aligned else 0) for corner in corners)

    def axis(first: Tensor, last: Tensor, bins: Size, length: Size) -> _Axis:
        width = (last - first if aligned else net.maximum(last - first, 1)) / bins
        index = net.reshape(net.arange(bins, torch.float32), (bins, 1))
        return _Axis(first + index * width, width, length)

    rows, columns = axis(y1, y2, pooled_height, h), axis(x1, x2, pooled_width, w)
    image = net.cast(image, torch.int32)
    is_fixed = isinstance(pooled_height, int) and isinstance(pooled_width, int)
    if is_fixed and spatial_scale > 0 and net.layers.has(Native.ROI_ALIGN):
        settings = {"spatial_scale": float(spatial_scale), "sampling_ratio": max(sampling_ratio, 0)}
        return net.cast(_by_plugin(net, x, image, rois, rows, columns, aligned, settings), x.dtype)
    pixels = net.permute(x, (0, 2, 3, 1))
    if sampling_ratio > 0:
        steps = net.arange(sampling_ratio, torch.float32)
        samples = (_samples(axis, steps, sampling_ratio) for axis in (rows, columns))
        means = net.reduce(Reduce.AVG, _bilinear(net, pixels, image, *samples), 3, 4)
    else:
        means = _adaptively(net, pixels, image, rows, columns)
    return net.permute(net.cast(means, x.dtype), (0, 3, 1, 2))


def _by_plugin(
    net: Builder,
    x: Tensor,
    image: Tensor,
    rois: Tensor,
    rows: _Axis,
    columns: _Axis,
    aligned: bool,
    settings: dict[str, Any],
) -> Tensor:
    """In float32, because it computes positions in the dtype of the map."""
    k, ph, pw = rois.shape[0], rows.starts.shape[1], columns.starts.shape[1]
    operands = (
        net.cast(x, torch.float32),
        net.reshape(net.along(rois, 1, 1, 4), (k, 4)),
        net.flatten(net.clamp(image, 0, x.shape[0] - 1)),  # It would read any address.
    )
    settings = settings | {"output_height": ph, "output_width": pw, "mode": 1}  # The mean.
    settings["coordinate_transformation_mode"] = int(aligned)
    (result,) = net.layers.plugin(Native.ROI_ALIGN, [t.itensor for t in operands], **settings)
    means = net.tensor(result, (k, x.shape[1], ph, pw), torch.float32)
    if not aligned or settings["sampling_ratio"]:
        return means
    # A box with no area has no samples, and the plugin divides by their number.
    return net.where(net.unsqueeze((rows.width > 0) & (columns.width > 0), 1), means, 0)


def _adaptively(net: Builder, pixels: Tensor, image: Tensor, rows: _Axis, columns: _Axis) -> Tensor:
    """Each box has its own number of samples. A trip adds one to each bin that has any left."""
    (first_row, down), (first_column, across) = (_on_the_map(net, axis) for axis in (rows, columns))
    shape = (image.shape[0], rows.starts.shape[1], columns.starts.shape[1], pixels.shape[3])
    tall, wide = (net.unary(Unary.CEIL, axis.width) for axis in (rows, columns))

    def add_sample(trip: Tensor, total: Tensor) -> list[Tensor]:
        i, j = (net.cast(step, torch.float32) for step in (trip // across, trip % across))
        samples = _samples(rows, first_row + i, tall), _samples(columns, first_column + j, wide)
        return [trip + 1, total + net.reshape(_bilinear(net, pixels, image, *samples), shape)]

    start = net.scalar(0, torch.int32), net.full(shape, 0, torch.float32)
    _, total = repeat_while(net, lambda trip, _: trip < down * across, add_sample, *start)
    return total / net.unsqueeze(net.maximum(tall * wide, 1), 1)


def _on_the_map(net: Builder, axis: _Axis) -> tuple[Tensor, Tensor]:
    """Each bin's first sample that may count, and the most that follow. A huge box has few."""
    count = net.unary(Unary.CEIL, axis.width)
    before = net.unary(Unary.FLOOR, (-1 - axis.starts) * count / axis.width - 1)
    most = 2 * axis.length + 6  # Samples are over half a pixel apart.
    useful = net.where(count > 0, net.minimum(count, most), 0)
    trips = net.maximum(net.reduce(Reduce.MAX, net.cast(useful, torch.int32), 0, 1, 2), 1)
    return net.where(before > 0, before, 0), trips


def _samples(axis: _Axis, steps: Tensor, count: Tensor | int) -> _Samples:
    """A sample up to a pixel outside reads the edge. One further out counts as zero."""
    at = axis.starts + (steps + 0.5) * axis.width / count
    return _Samples(at, ~((at < -1) | (at > axis.length)) & (steps < count))


def _bilinear(
    net: Builder, pixels: Tensor, image: Tensor, rows: _Samples, columns: _Samples
) -> Tensor:
    """[K, bins, bins, samples, samples, C]"""
    batch, h, w, c = pixels.shape
    table, image = net.reshape(pixels, (batch * h * w, c)), net.reshape(image, (*image.shape, 1, 1))

    def down(t: Tensor) -> Tensor:
        return net.reshape(t, (*t.shape[:2], 1, t.shape[2], 1))

    def across(t: Tensor) -> Tensor:
        return net.reshape(t, (t.shape[0], 1, t.shape[1], 1, t.shape[2]))

    def term(row: tuple[Tensor, Tensor], column: tuple[Tensor, Tensor]) -> Tensor:
        (y, y_weight), (x, x_weight) = map(down, row), map(across, column)
        values = net.cast(net.gather(table, 0, (image * h + y) * w + x), torch.float32)
        return values * net.unsqueeze(y_weight * x_weight, -1)

    pairs = itertools.product(_neighbours(net, rows.at, h), _neighbours(net, columns.at, w))
    first, *others = itertools.starmap(term, pairs)
    counts = down(rows.counts) & across(columns.counts)
    return net.where(net.unsqueeze(counts, -1), sum(others, first), 0)


def _neighbours(net: Builder, at: Tensor, length: Size) -> list[tuple[Tensor, Tensor]]:
    """The pixel on each side of every sample, and its weight."""
    at = net.clamp(at, 0, length - 1)
    below = net.unary(Unary.FLOOR, at)
    pixel = net.clamp(net.cast(below, torch.int32), 0, length - 1)  # Even that of a NaN.
    return [(pixel, 1 - (at - below)), (net.minimum(pixel + 1, length - 1), at - below)]


if TORCHVISION:
    converter(TORCHVISION.roi_align.default, covers="torchvision.ops.roi_align")(roi_align)
