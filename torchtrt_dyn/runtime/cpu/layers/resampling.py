"""Layers that interpolate."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...._compat import SAMPLES_VOLUMES
from ....errors import NotVerifiedError
from .base import Layer, evaluates, in_float32, require


@evaluates("RESIZE")
@in_float32
def resize(layer: Layer, x: Tensor, shape: Tensor | None = None) -> Tensor:
    if layer.exclude_outside or layer.selector_for_single_pixel.name != "FORMULA":
        raise NotVerifiedError(f"the CPU evaluation lacks the edge settings of {layer.name}")
    if shape is None and layer.scales:
        sizes = (torch.tensor(x.shape) * torch.tensor(layer.scales)).long().tolist()
    else:
        sizes = layer.sizes("shape", shape)
    for axis, (n, size) in enumerate(zip(x.shape, sizes, strict=True)):
        if n != size:
            x = x.movedim(axis, -1)
            taps = _taps(layer, _coordinates(layer, n, size))
            terms = [x[..., at.long().clamp(0, n - 1)] * weight.float() for at, weight in taps]
            x = torch.stack(terms).sum(0).movedim(-1, axis)
    return x


def _coordinates(layer: Layer, n: int, size: int) -> Tensor:
    """Where each of `size` outputs lies in an input of length `n`.

    TensorRT documents these formulas but not their precision. float32 is assumed.
    """
    i = torch.arange(size, dtype=torch.float32)
    formulas = {
        "ASYMMETRIC": i * (n / size),
        "HALF_PIXEL": (i + 0.5) * (n / size) - 0.5,
        "ALIGN_CORNERS": i * ((n - 1) / max(size - 1, 1)),
    }
    return layer.choose(layer.coordinate_transformation, formulas)


def _taps(layer: Layer, at: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The positions that each output mixes, and their weights."""
    below = at.floor()
    if layer.resize_mode.name == "NEAREST":
        roundings = {
            "FLOOR": below,
            "CEIL": at.ceil(),
            "HALF_UP": (at + 0.5).floor(),
            "HALF_DOWN": (at - 0.5).ceil(),
        }
        return [(layer.choose(layer.nearest_rounding, roundings), torch.ones_like(at))]
    if layer.resize_mode.name == "LINEAR":
        return [(below, 1 - (at - below)), (below + 1, at - below)]
    return [(below + k, _cubic((at - below - k).abs(), layer.cubic_coeff)) for k in range(-1, 3)]


def _cubic(d: Tensor, a: float) -> Tensor:
    return torch.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a)


@evaluates("GRID_SAMPLE")
@in_float32
def grid_sample(layer: Layer, x: Tensor, grid: Tensor) -> Tensor:
    require(x.ndim == 4 or SAMPLES_VOLUMES, "this release of TensorRT samples no volumes")
    modes = {"NEAREST": "nearest", "LINEAR": "bilinear", "CUBIC": "bicubic"}
    edges = {"FILL": "zeros", "CLAMP": "border", "REFLECT": "reflection"}
    mode, edge = (
        layer.choose(layer.interpolation_mode, modes),
        layer.choose(layer.sample_mode, edges),
    )
    return F.grid_sample(x, grid, mode, edge, layer.align_corners)
