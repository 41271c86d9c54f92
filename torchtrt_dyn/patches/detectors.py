"""Forms of torchvision's detection code that trace, where its own branches on how much it found."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from .._compat import TORCHVISION
from ..functional import multiscale_roi_align


@contextmanager
def tracing_detectors() -> Iterator[None]:
    if not TORCHVISION:
        yield
        return
    ops = import_module("torchvision.ops")
    coder = import_module("torchvision.models.detection._utils").BoxCoder
    # Its code, because models hold the function itself under names of their own.
    function, code = ops.batched_nms, ops.batched_nms.__code__
    with ExitStack() as stack:
        stack.enter_context(patch.object(ops.MultiScaleRoIAlign, "forward", _pool))
        stack.enter_context(patch.object(coder, "decode", _decode))
        stack.enter_context(
            patch("torchvision.models.detection.transform.paste_masks_in_image", _paste)
        )
        stack.callback(setattr, function, "__code__", code)
        function.__code__ = _batched_nms.__code__
        yield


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
    """Resizing a mask into its box is a matrix product along each axis."""
    heads = import_module("torchvision.models.detection.roi_heads")
    masks, scale = heads.expand_masks(masks, padding)
    corners = heads.expand_boxes(boxes, scale).long()

    def weights(axis: int) -> Any:
        first, last, side = corners[:, 1 - axis, None], corners[:, 3 - axis, None], masks.shape[-1]
        pixels = torch.arange(image_shape[axis], device=masks.device)
        at = (pixels - first + 0.5) * (side / (last - first + 1).clamp(min=1)) - 0.5
        distance = at.clamp(0, side - 1)[..., None] - torch.arange(side, device=masks.device)
        is_inside = (first <= pixels) & (pixels <= last)
        return ((1 - distance.abs()).relu() * is_inside[..., None]).to(masks.dtype)[:, None]

    return weights(0) @ masks @ weights(1).mT


def _example(size: Any) -> int:
    return int(size if isinstance(size, int) else size.node.hint)
