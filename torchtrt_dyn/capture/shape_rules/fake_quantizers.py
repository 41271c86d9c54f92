"""`torch.fake_quantize_*`, whose shapes PyTorch finds only by running them on zeros."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

aten = torch.ops.aten


def _values_and_mask(fake_mode: Any, operator: Any, x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    with fake_mode:
        return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


KERNELS: dict[Any, Any] = dict.fromkeys(
    (
        aten.fake_quantize_per_tensor_affine_cachemask.default,
        aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default,
        aten.fake_quantize_per_channel_affine_cachemask.default,
    ),
    _values_and_mask,
)


def reading_blocks_by_axis() -> AbstractContextManager[object]:
    """torchao's operators call this function again each time that their shapes are inferred."""
    torchao: Any = sys.modules.get("torchao.quantization.quant_primitives")
    # Many libraries import torchao, so a release without the function must not stop their models.
    if not (stock := getattr(torchao, "_get_reduction_params", None)):
        return nullcontext()
    return patch.object(torchao, "_get_reduction_params", partial(_blocks_by_axis, stock))


def _blocks_by_axis(torchaos: Any, block: Any, sizes: Any) -> tuple[list[Any], list[int]]:
    """torchao asks whether an axis is as long as its block of 1, which would guard the batch."""
    shape, reduced = list[Any](), list[int]()
    for length, n in zip(block, sizes, strict=True):
        is_single = isinstance(length, int) and length == 1
        lengths, axes = ([n], []) if is_single else torchaos([length], [n])
        reduced += [len(shape) + axis for axis in axes]
        shape += lengths
    return shape, reduced
