"""What the functions must compute, from sources that share no code with them."""

import itertools
import math

import numpy as np
import onnx
import onnx.reference
import torch
from torchvision.ops import MultiScaleRoIAlign


def onnx_operator(name, x, **attributes):
    node = onnx.helper.make_node(name, ["x"], ["y"], **attributes)
    (y,) = onnx.reference.ReferenceEvaluator(node).run(None, {"x": x.cpu().numpy()})
    return torch.from_numpy(y).to(x.device)


def in_layout(layout, function, x):
    """Apply a function of NCHW tensors."""
    if layout == "NCHW":
        return function(x)
    return function(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def depth_to_space(x, r, mode, layout):
    return in_layout(layout, lambda x: onnx_operator("DepthToSpace", x, blocksize=r, mode=mode), x)


def space_to_depth(x, r, mode, layout):
    if mode == "CRD":
        return in_layout(layout, lambda x: torch.pixel_unshuffle(x, r), x)
    return in_layout(layout, lambda x: onnx_operator("SpaceToDepth", x, blocksize=r), x)


def mirror_pad(x, pad, mode):
    pairs = [*zip(pad[::2], pad[1::2], strict=True), *[(0, 0)] * (x.ndim - len(pad) // 2)]
    return torch.from_numpy(np.pad(x.cpu().numpy(), pairs[::-1], mode)).to(x.device)


def crop_and_resize(image, boxes, indices, size, method, outside):
    """TensorFlow's definition for NCHW, one pixel at a time, with float32 coordinates."""
    pixels, result = image.cpu().float(), torch.empty(len(boxes), image.shape[1], *size)

    def position(low, high, i, count, n):
        last = np.float32(n - 1)
        if count == 1:
            return np.float32(0.5) * (low + high) * last
        return low * last + np.float32(i) * ((high - low) * last / np.float32(count - 1))

    def taps(at):
        if method == "nearest":
            return [(math.floor(at + 0.5), 1.0)]
        return [(math.floor(at), 1 - float(at % 1)), (math.ceil(at), float(at % 1))]

    h, w = image.shape[2:]
    for k, i, j in itertools.product(range(len(boxes)), *map(range, size)):
        y1, x1, y2, x2 = boxes[k].cpu().float().numpy()
        y, x = position(y1, y2, i, size[0], h), position(x1, x2, j, size[1], w)
        if 0 <= y <= h - 1 and 0 <= x <= w - 1:
            plane = pixels[int(indices[k])]
            result[k, :, i, j] = sum(
                plane[:, row, column] * a * b for row, a in taps(y) for column, b in taps(x)
            )
        else:
            result[k, :, i, j] = outside
    return result.to(image.device)


def multiscale_roi_align(features, rois, size, scales, ratio=2, **canonical):
    names = [str(i) for i in range(len(features))]
    pool = MultiScaleRoIAlign(names, size, ratio, **canonical)
    owners = [(rois[:, 0] == i).nonzero()[:, 0] for i in range(len(features[0]))]
    image_size = tuple(round(n / scales[0]) for n in features[0].shape[2:])
    maps = dict(zip(names, features, strict=True))
    by_image = pool(maps, [rois[rows, 1:] for rows in owners], [image_size] * len(owners))
    assert pool.scales == list(scales)
    return by_image[torch.cat(owners).argsort()]
