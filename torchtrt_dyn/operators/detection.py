"""Non-maximum suppression by class, and with results of a fixed shape."""

from typing import Any

import torch
from torch import Tensor

from ..intercepting import Args, Func, Intercepting, Kwargs, by_position

# Up to this many coordinates, torchvision tells classes apart by moving their boxes apart.
MOST_SHIFTED = {"cpu": 4000, "cuda": 100_000}
_POOLING = "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"


class SuppressingAsOnCuda(Intercepting):
    """torchvision takes boxes in half only on CUDA, where it computes overlaps in float32."""

    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        is_nms = getattr(func, "__name__", "") in ("nms", "nms.default")
        if is_nms:
            args, kwargs = by_position(["dets", "scores"], args, kwargs)
        if is_nms and args[0].is_cpu and args[0].dtype == torch.float16:
            args = args[0].float(), args[1].float(), *args[2:]
        return func(*args, **kwargs)


@torch.library.custom_op("torchtrt_dyn::batched_nms", mutates_args=())
def batched_nms(boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float) -> Tensor:
    """torchvision's, whose Python code branches on the number of boxes."""
    from torchvision.ops import batched_nms

    with SuppressingAsOnCuda():
        kept: Tensor = batched_nms(boxes, scores, labels, iou_threshold)
    return kept


@batched_nms.register_fake
def _(boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@torch.library.custom_op("torchtrt_dyn::padded_nms", mutates_args=())
def padded_nms(
    boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float, count: int
) -> Tensor:
    """For each image, `count` times its best box that is left, or -1. No score of -inf is taken."""
    kept = boxes.new_full((len(boxes), count), -1, dtype=torch.int64)
    images, areas = torch.arange(len(boxes), device=boxes.device), _area(boxes)
    for place in range(count if boxes.shape[1] else 0):
        score, best = scores.max(1)
        kept[:, place] = torch.where(score > -torch.inf, best, -1)
        box = boxes[images, best, None]
        corners = torch.maximum(box, boxes)[..., :2], torch.minimum(box, boxes)[..., 2:]
        shared = (corners[1] - corners[0]).clamp(min=0).prod(-1)
        overlaps = shared / (_area(box) + areas - shared) > iou_threshold
        scores = scores.masked_fill(overlaps & (labels == labels[images, best, None]), -torch.inf)
        scores[images, best] = -torch.inf
    return kept


@padded_nms.register_fake
def _(boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float, count: int) -> Tensor:
    return boxes.new_empty((boxes.shape[0], count), dtype=torch.int64)


def _area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).prod(-1)


class CheckingBoxes(Intercepting):
    """torchvision reads whichever image a box names, and may crash the process if there is none."""

    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        is_pooling = getattr(func, "__name__", "").partition(".")[0] in _POOLING
        if is_pooling and args[1:] and torch.is_tensor(args[1]):
            images = args[1][:, 0]
            if not ((images > -1) & (images < len(args[0]))).all():
                raise IndexError("the image of a box is out of range")
        return func(*args, **kwargs)
