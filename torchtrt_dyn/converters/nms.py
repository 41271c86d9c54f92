"""Non-maximum suppression, by TensorRT's layer where there is one, and else as a loop."""

import math

import numpy as np
import torch
from torch.fx import Node

from .._compat import TORCHVISION
from ..dispatch.registry import converter
from ..graph.nodes import tensors_of
from ..network.builder import FILL, Builder
from ..network.loops import repeat_while, scan
from ..network.natives import Native
from ..network.ordering import sort, true_first, where_true
from ..network.tensor import Reduce, Tensor
from ..operators import detection
from ..shapes.dim import Size, at_most, bounds, equal, maximum, minimum
from ..shapes.ranges import is_known_above

MAX_BOXES = 2**17

# Each trip compares this many boxes with all others, so memory grows only with their number.
_BLOCK = 256

# TensorRT's layer silently leaves out all but this many of the best boxes.
_MOST_FOR_THE_LAYER = 5000


def _has_few_boxes(node: Node) -> bool:
    return not is_known_above(tensors_of(node.all_input_nodes[0])[0].shape[0], MAX_BOXES)


def _device(net: Builder) -> str:
    return tensors_of(net.node)[0].device.type


def _require_one_for_each(net: Builder, boxes: Tensor, *others: Tensor) -> None:
    for x in others:
        same = math.prod(map(equal, x.shape, boxes.shape[:-1]))
        net.require(same, "there must be as many scores, and labels, as boxes")


def nms(net: Builder, boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    _require_one_for_each(net, boxes, scores)
    return _kept(net, boxes, scores, None, iou_threshold)


if TORCHVISION:
    converter(TORCHVISION.nms.default, when=_has_few_boxes, covers="torchvision.ops.nms")(nms)


@converter(detection.batched_nms, when=_has_few_boxes, covers="torchvision.ops.batched_nms")
def batched_nms(
    net: Builder, boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float
) -> Tensor:
    """torchvision's two ways differ in rounding, and for negative coordinates."""
    _require_one_for_each(net, boxes, scores, labels)
    n, most = boxes.shape[0], detection.MOST_SHIFTED[_device(net)]
    is_shifted = net.scalar(at_most(4 * n, most), torch.int32) > 0
    some = net.along(boxes, 0, 0, maximum(n, 1), outside=FILL)
    shift = net.cast(labels, boxes.dtype) * (net.reduce(Reduce.MAX, some, 0, 1) + 1)
    boxes = boxes + net.unsqueeze(net.where(is_shifted, shift, 0), 1)
    classes = None if bounds(4 * n).upper <= most else net.where(is_shifted, 0, labels)
    return _kept(net, boxes, scores, classes, iou_threshold)


def _kept(
    net: Builder, boxes: Tensor, scores: Tensor, labels: Tensor | None, threshold: float
) -> Tensor:
    count, n = boxes.shape[0], maximum(boxes.shape[0], 1)
    order = net.along(sort(net, scores, 0, descending=True)[1], 0, 0, n, outside=FILL)

    def in_order(x: Tensor) -> Tensor:
        return net.gather(net.along(x, 0, 0, n, outside=FILL), 0, order)

    boxes = in_order(net.cast(boxes, torch.float32))
    classes = None if labels is None else in_order(labels)
    if _device(net) == "cpu" and float(np.float32(threshold)) > threshold:
        threshold = float(np.nextafter(np.float32(threshold), -math.inf))  # It compares doubles.
    fits = classes is None and bounds(n).upper <= _MOST_FOR_THE_LAYER and 0 < threshold < 1
    if fits and net.layers.has(Native.NMS):
        kept = _by_layer(net, boxes, count, threshold)
    else:
        kept = _by_loop(net, boxes, classes, count, threshold)
    return net.cast(net.gather(order, 0, kept), torch.int64)


def _by_layer(net: Builder, boxes: Tensor, count: Size, threshold: float) -> Tensor:
    """The layer has no order among equal scores, so it is given each box's rank as its score."""
    n = boxes.shape[0]
    ranks = net.cast(count - net.arange(n), torch.float32)
    # It would turn a flipped box round, which for torchvision overlaps nothing.
    is_upright = net.along(boxes, 1, 0, 2) < net.along(boxes, 1, 2, 2)
    boxes = net.where(net.reduce(Reduce.MIN, is_upright, 1, keep=True), boxes, 0)
    operands = (
        net.unsqueeze(boxes, 0),
        net.reshape(ranks, (1, n, 1)),
        net.scalar(bounds(n).upper, torch.int32),
    )
    limits = {3: threshold, 4: 0.5}  # Of the overlap, and of a score.
    inputs = {i: net.scalar(limit, torch.float32).itensor for i, limit in limits.items()}
    found = net.layers.add("nms", *(x.itensor for x in operands), inputs=inputs)
    chosen = net.tensor(found, (net.found_length(found, 0, at_most=n), 3), torch.int32)
    return net.flatten(net.along(chosen, 1, 2, 1))


def _by_loop(
    net: Builder, boxes: Tensor, classes: Tensor | None, count: Size, threshold: float
) -> Tensor:
    """A box stays once no better one that is open overlaps it, so each trip decides some."""
    n, here = boxes.shape[0], net.arange(boxes.shape[0])

    def decide(is_open: Tensor, is_kept: Tensor) -> list[Tensor]:
        positions, left = true_first(net, is_open)
        block = net.unsqueeze(net.along(positions, 0, 0, minimum(n, _BLOCK)), 1)
        beats = _overlap(net, net.gather(boxes, 0, block), boxes) > threshold
        beats = beats & (block < here) & (net.positions(block, 0) < left)
        if classes is not None:
            beats = beats & net.equal(net.gather(classes, 0, block), classes)
        is_in_block = is_open & (net.cumsum(net.cast(is_open, torch.int32), 0) < _BLOCK + 1)
        stays = is_in_block & ~net.reduce(Reduce.MAX, beats, 0)
        goes = net.reduce(Reduce.MAX, beats & net.gather(stays, 0, block), 0)
        return [is_open & ~stays & ~goes, is_kept | stays]

    _, is_kept = repeat_while(
        net,
        lambda is_open, _: net.reduce(Reduce.MAX, is_open, 0),
        decide,
        here < count,
        here < 0,
    )
    return where_true(net, is_kept)


@converter(detection.padded_nms, covers="functional.padded_nms")
def padded_nms(
    net: Builder, boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float, count: int
) -> Tensor:
    _require_one_for_each(net, boxes, scores, labels)
    n = maximum(boxes.shape[1], 1)
    boxes, labels = (net.along(x, 1, 0, n, outside=FILL) for x in (boxes, labels))
    scores = net.along(scores, 1, 0, n, outside=FILL, fill=-math.inf)
    here = net.positions(scores, 1)

    def take_best(_: Tensor, scores: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        score = net.reduce(Reduce.MAX, scores, 1, keep=True)
        best = net.reduce(
            Reduce.MIN, net.where(net.equal(scores, score), here, n - 1), 1, keep=True
        )
        box = net.gather_elements(boxes, 1, net.broadcast(net.unsqueeze(best, 2), (*best.shape, 4)))
        is_rival = net.equal(net.gather_elements(labels, 1, best), labels)
        goes = (is_rival & (_overlap(net, box, boxes) > iou_threshold)) | net.equal(here, best)
        taken = net.flatten(net.where(score > -math.inf, best, -1))
        return [taken], [net.where(goes, -math.inf, scores)]

    (kept,), _ = scan(net, [net.arange(count)], take_best, scores)
    return net.cast(net.permute(kept, (1, 0)), torch.int64)


def _overlap(net: Builder, a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union, of boxes that broadcast."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = (
        [net.reshape(net.along(x, -1, i, 1), x.shape[:-1]) for i in range(4)] for x in (a, b)
    )
    width = net.maximum(net.minimum(ax2, bx2) - net.maximum(ax1, bx1), 0)
    height = net.maximum(net.minimum(ay2, by2) - net.maximum(ay1, by1), 0)
    shared = width * height
    return shared / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - shared)
