"""TensorFlow's SAME padding in transformers' MobileNets, whose own form branches at each stride."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F

from .adapter import Adapter


def of_layers(kinds: Iterable[type]) -> Iterator[Adapter]:
    names = {kind.__module__ for kind in kinds if kind.__module__.startswith("transformers.")}
    for module in map(sys.modules.get, names):
        if hasattr(module, "apply_tf_padding"):
            yield Adapter(module, "apply_tf_padding", _padded)


def _padded(x: torch.Tensor, layer: Any) -> torch.Tensor:
    amounts: list[Any] = []
    for axis in (-1, -2):
        n, stride, spread = x.shape[axis], layer.stride[axis], layer.dilation[axis]
        reach = ((n + stride - 1) // stride - 1) * stride + layer.kernel_size[axis]
        total = torch.sym_max(reach - n, 0)
        amounts += [total // 2 * spread, (total - total // 2) * spread]
    return F.pad(x, amounts)
