"""Convolutions whose padding, groups or kernel have a dynamic size. TensorRT's layer has none."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._compat import check_size
from ..dispatch.registry import decomposition
from ..graph.nodes import is_dynamic

aten = torch.ops.aten


@decomposition(
    aten.convolution.default, covers="convolution with dynamic padding, groups or kernel"
)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[Any],
    padding: Sequence[Any],
    dilation: Sequence[Any],
    transposed: bool,
    output_padding: Sequence[Any],
    groups: Any,
) -> Any:
    has_a_layer = not is_dynamic([weight, groups, stride, dilation])
    if has_a_layer and (transposed or not is_dynamic(padding)):
        return NotImplemented
    rank = x.ndim - 2
    stride, padding, dilation, extra = (
        [*values, *values, *values][:rank] for values in (stride, padding, dilation, output_padding)
    )
    ends = [(n, n) for n in padding]
    if transposed:  # It is a plain one of the input with holes, by the mirrored kernel.
        reach = [(k - 1) * d for k, d in zip(weight.shape[2:], dilation, strict=True)]
        ends = [
            (n - p, n - p + more - (step - 1))
            for n, p, more, step in zip(reach, padding, extra, stride, strict=True)
        ]
        x, stride = _with_holes(x, stride), [1] * rank
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        weight = weight.flip(list(range(2, weight.ndim)))
    else:
        for n in padding:
            check_size(n >= 0)
    x, none = F.pad(x, [n for pair in reversed(ends) for n in pair]), [0] * rank
    if has_a_layer:
        return aten.convolution(x, weight, bias, stride, none, dilation, False, none, groups)
    y = _by_matmul(x, weight, stride, dilation, groups)
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def _with_holes(x: Tensor, stride: Sequence[Any]) -> Tensor:
    """Zeros follow each element."""
    for axis, step in enumerate(stride, start=2):
        spaced = F.pad(x.unsqueeze(axis + 1), [0, 0] * (x.ndim - 1 - axis) + [0, step - 1])
        x = spaced.flatten(axis, axis + 1)
    return x


def _by_matmul(
    x: Tensor, weight: Tensor, stride: Sequence[Any], dilation: Sequence[Any], groups: Any
) -> Tensor:
    """Each group's kernels times a matrix that has a column for each window."""
    batch, _, *lengths = x.shape
    channels, inner, *kernel = weight.shape
    counts, taps = [], torch.zeros((), dtype=torch.int64, device=x.device)
    starts = taps
    for n, k, step, gap in zip(lengths, kernel, stride, dilation, strict=True):
        counts.append((n - (k - 1) * gap - 1) // step + 1)
        check_size(counts[-1] > 0)
        taps = taps[..., None] * n + torch.arange(k, device=x.device) * gap
        starts = starts[..., None] * n + torch.arange(counts[-1], device=x.device) * step
    columns = x.flatten(2).index_select(2, (taps.reshape(-1, 1) + starts.flatten()).flatten())
    columns = columns.reshape(batch, groups, inner * prod(kernel), prod(counts))
    rows = weight.reshape(groups, channels // groups, inner * prod(kernel))
    return (rows @ columns).reshape(batch, channels, *counts)
