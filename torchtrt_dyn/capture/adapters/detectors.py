"""Forms of torchvision's detection code that trace, where its own branches on how much it found."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from ...functional import multiscale_roi_align
from .adapter import Adapter, Branch

_BOXES = "torchvision.ops.boxes"
_DETECTION = "torchvision.models.detection"


def of_layers(kinds: Iterable[type]) -> Iterator[Adapter | Branch]:
    modules = {kind.__module__ for kind in kinds}
    if poolers := "torchvision.ops.poolers" in modules and import_module("torchvision.ops"):
        yield Adapter(poolers.MultiScaleRoIAlign, "forward", _pool)
    if any(name.startswith(_DETECTION) for name in modules):
        coder = import_module(f"{_DETECTION}._utils").BoxCoder
        yield Adapter(coder, "decode", _decode)
        transform = import_module(f"{_DETECTION}.transform")
        yield Adapter(transform, "paste_masks_in_image", _paste)
    if boxes := sys.modules.get(_BOXES):  # Any model may call its plain function.
        yield Branch(boxes.batched_nms, lambda *_: False)
        yield Adapter(boxes, "_batched_nms_coordinate_trick", _batched_nms)
        yield Adapter(boxes, "_batched_nms_vanilla", _batched_nms)


def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Any:
    return torch.ops.torchtrt_dyn.batched_nms(boxes.detach(), scores.detach(), idxs, iou_threshold)


def _decode(coder: Any, rel_codes: Tensor, boxes: Sequence[Tensor]) -> Any:
    decoded = coder.decode_single(rel_codes.flatten(1), torch.cat(list(boxes)))
    return decoded.unflatten(1, (decoded.shape[1] // 4, 4))


def _pool(
    pool: Any, x: Mapping[str, Tensor], boxes: Sequence[Tensor], image_shapes: Sequence[Any]
) -> Tensor:
    features = [feature for name, feature in x.items() if name in pool.featmap_names]
    # torchvision too keeps the scales that it finds at its first call.
    height = max(_example(shape[0]) for shape in image_shapes)
    scales = pool.scales or [
        2.0 ** round(math.log2(_example(feature.shape[-2]) / height)) for feature in features
    ]
    rois = [torch.cat([torch.full_like(b[:, :1], i), b], 1) for i, b in enumerate(boxes)]
    return multiscale_roi_align(
        features,
        torch.cat(rois),
        pool.output_size,
        scales,
        pool.sampling_ratio,
        canonical_scale=pool.canonical_scale,
        canonical_level=pool.canonical_level,
    )


def _paste(masks: Tensor, boxes: Tensor, image_shape: Sequence[Any], padding: int = 1) -> Any:
    """A mask is resized into its box along each axis in turn, by reading between its pixels."""
    heads = import_module("torchvision.models.detection.roi_heads")
    masks, scale = heads.expand_masks(masks, padding)
    corners = heads.expand_boxes(boxes, scale).long()

    def resized(masks: Tensor, axis: int) -> Tensor:
        first, last, side = corners[:, 1 - axis, None], corners[:, 3 - axis, None], masks.shape[-1]
        pixels = torch.arange(image_shape[axis], device=masks.device)
        at = (pixels - first + 0.5) * (side / (last - first + 1).clamp(min=1)) - 0.5
        at = at.clamp(0, side - 1)[:, None, None]
        low, high = (
            masks.gather(3, end.long().expand(-1, *masks.shape[1:3], -1))
            for end in (at.floor(), at.ceil())
        )
        is_inside = ((first <= pixels) & (pixels <= last))[:, None, None]
        return torch.where(is_inside, low + (high - low) * (at - at.floor()).to(masks.dtype), 0)

    return resized(resized(masks.mT, 0).mT, 1)


def _example(size: Any) -> int:
    return int(size if isinstance(size, int) else size.node.hint)
