"""How transformers' Swin family pads to whole patches. Its own form branches on each axis."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F

from .adapter import Adapter


def of_layers(kinds: Iterable[type]) -> Iterator[Adapter]:
    for kind in kinds:
        if kind.__module__.startswith("transformers.") and "maybe_pad" in vars(kind):
            takes = inspect.signature(vars(kind)["maybe_pad"]).parameters
            if "pixel_values" in takes:
                yield Adapter(kind, "maybe_pad", _to_whole_patches)
            elif "input_feature" in takes:
                yield Adapter(kind, "maybe_pad", _to_even_sides)


def _to_whole_patches(self: Any, pixels: torch.Tensor, height: Any, width: Any) -> torch.Tensor:
    rows, columns = self.patch_size
    return F.pad(pixels, (0, _lacking(width, columns), 0, _lacking(height, rows)))


def _to_even_sides(self: Any, features: torch.Tensor, height: Any, width: Any) -> torch.Tensor:
    return F.pad(features, (0, 0, 0, _lacking(width, 2), 0, _lacking(height, 2)))


def _lacking(length: Any, step: int) -> Any:
    return (length + step - 1) // step * step - length
