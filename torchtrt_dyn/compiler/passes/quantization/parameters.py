"""The operators of each quantizing library, as the grid of values that they round to.

They are known by name, because a library registers its operators only when it is imported.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ....network.formats import FP8
from ....operators.quantization import requantize


@dataclass(frozen=True)
class Parameters:
    """A value is `(level - zero) * scale`. Numbers and tensors broadcast."""

    scale: Any
    zero: Any
    low: Any
    high: Any
    is_fp8: bool = False
    inverse: Any = None  # Of the scale, where the library computes it in a way of its own.
    is_widened: bool = True  # Whether the library scales half in float32.

    def levels(self, x: Tensor, is_constant: bool) -> Tensor:
        inverse = 1 / self.scale if self.inverse is None else self.inverse
        scaled: Tensor = ((x.float() if self.is_widened else x) * inverse).float()
        if not self.is_fp8:
            return torch.clamp(scaled.round() + self.zero, self.low, self.high)
        return (
            FP8.nearest(scaled) if is_constant else requantize(scaled, 1.0, FP8.name, scaled.dtype)
        )

    def values(self, levels: Tensor) -> Tensor:
        values: Tensor = (levels.float() - self.zero) * self.scale
        return values

    @property
    def narrowest(self) -> torch.dtype:
        """The dtype that holds its levels."""
        if self.is_fp8:
            return FP8.held_as
        for dtype in (torch.int8, torch.uint8):
            if torch.iinfo(dtype).min <= self.low and self.high <= torch.iinfo(dtype).max:
                return dtype
        return torch.float32


def _floats(x: Any, shape: Any = ()) -> Any:
    return x.float().reshape(shape) if isinstance(x, Tensor) else x or 0


def _parameters(
    shape: Any, scale: Any, zero: Any, low: Any, high: Any, dtype: Any = None
) -> Parameters:
    return Parameters(_floats(scale, shape), _floats(zero, shape), low, high, dtype == FP8.held_as)


def _by_tensor(
    x: Tensor, scale: Any, zero: Any, low: Any, high: Any, dtype: Any = None
) -> Parameters:
    return _parameters((), scale, zero, low, high, dtype)


def _by_channel(x: Tensor, scale: Tensor, zero: Any, axis: int, *rest: Any) -> Parameters:
    return _parameters((-1, *[1] * (x.ndim - 1 - axis % x.ndim)), scale, zero, *rest)


def _by_token(x: Tensor, scale: Tensor, zero: Tensor, *rest: Any) -> Parameters:
    return _parameters(scale.shape, scale, zero, *rest[:3])


def _by_group(x: Tensor, scale: Tensor, zero: Any, *rest: Any) -> Parameters:
    def of_each(groups: Tensor) -> Tensor:
        groups = groups.reshape(x.shape[0], -1, 1)
        return groups.expand(-1, -1, x.shape[1] // groups.shape[1])

    return _parameters(x.shape, of_each(scale), None if zero is None else of_each(zero), *rest[:3])


def _of_torchao(
    x: Tensor,
    block: Any,
    scale: Tensor,
    zero: Any,
    dtype: Any,
    low: Any = None,
    high: Any = None,
    *_: Any,
) -> Parameters:
    def of_each(blocks: Tensor) -> Tensor:
        blocks = blocks.reshape([n // length for n, length in zip(x.shape, block, strict=True)])
        for axis, length in enumerate(block):
            is_split = isinstance(length, int) and length > 1 and str(blocks.shape[axis]) != "1"
            blocks = blocks.repeat_interleave(length, axis) if is_split else blocks
        return blocks

    # Its dtypes of under 8 bits are named as the others are.
    name = str(dtype).removeprefix("torch.")
    levels, is_signed = 2 ** int(name.rpartition("int")[2]), name.startswith("int")
    low = -levels // 2 * is_signed if low is None else low
    high = levels // (1 + is_signed) - 1 if high is None else high
    zero = 0 if zero is None or not zero.numel() else of_each(zero).float()
    scale = of_each(scale)
    return Parameters(scale.float(), zero, low, high, inverse=1 / scale, is_widened=False)


def _of_modelopt(
    x: Tensor, largest: Tensor, bits: int, exponent: int, unsigned: bool, narrow: bool, *_: Any
) -> Parameters:
    largest = largest.float()
    if exponent:
        inverse = FP8.high / torch.where(largest > FP8.high / torch.finfo().max, largest, 1)
        return Parameters(1 / inverse, 0, FP8.low, FP8.high, True, inverse)
    high = 2 ** (bits - 1 + unsigned) - 1
    low = 0 if unsigned else -high - (not narrow)
    # `high / largest` would multiply by a reciprocal, and round a near tie otherwise.
    inverse = torch.where(largest > 2**-24, torch.full_like(largest, high) / largest, 0)
    return Parameters(largest / high, 0, low, high, inverse=inverse)


Reader = Callable[..., Parameters]

_PT2E: dict[str, Reader] = {
    "tensor": _by_tensor,
    "channel": _by_channel,
    "token": _by_token,
    "channel_group": _by_group,
}

# From floats to levels, from levels to floats, and there and back.
QUANTIZERS = {f"quantized_decomposed.quantize_per_{by}": read for by, read in _PT2E.items()}
DEQUANTIZERS = {f"quantized_decomposed.dequantize_per_{by}": read for by, read in _PT2E.items()}
QUANTIZERS["torchao.quantize_affine"] = DEQUANTIZERS["torchao.dequantize_affine"] = _of_torchao
ROUNDERS: dict[str, Reader] = {
    "aten.fake_quantize_per_tensor_affine_cachemask": _by_tensor,
    "aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams": (
        lambda x, scale, zero, is_enabled, low, high: _by_tensor(x, scale, zero, low, high)
    ),
    "aten.fake_quantize_per_channel_affine_cachemask": _by_channel,
    "quantized_decomposed.fake_quant_per_channel": _by_channel,
    "tensorrt.quantize_op": _of_modelopt,
}


def _asymmetric(least: Tensor, most: Tensor, low: int, high: int, eps: float) -> Any:
    least, most = least.clamp(max=0), most.clamp(min=0)
    scale = ((most - least) / (high - low)).clamp(min=eps)
    return scale.double(), (low - (least / scale).round()).clamp(low, high).long()


def _choose_asymmetric(x: Tensor, low: int, high: int, eps: float, dtype: torch.dtype) -> Any:
    return _asymmetric(x.min().reshape(1), x.max().reshape(1), low, high, eps)


def _choose_symmetric(x: Tensor, low: int, high: int, eps: float, dtype: torch.dtype) -> Any:
    scale = (x.abs().max().reshape(1) / ((high - low) / 2)).clamp(min=eps)
    return scale.double(), torch.full_like(scale, 128 * (dtype == torch.uint8), dtype=torch.int64)


def _choose_symmetric_by_token(x: Tensor, dtype: torch.dtype) -> Any:
    largest = x.abs().amax(-1, keepdim=True)
    scale = (largest.float() if x.dtype == torch.float16 else largest).clamp(min=1e-5) / 127
    return scale, torch.zeros_like(scale)


def _choose_asymmetric_by_token(x: Tensor, dtype: torch.dtype) -> Any:
    ends = x.amin(-1, keepdim=True), x.amax(-1, keepdim=True)
    return _asymmetric(*ends, -128, 127, torch.finfo().eps)


# These find a scale and a zero point from the values.
CHOOSERS: dict[str, Callable[..., Any]] = {
    "quantized_decomposed.choose_qparams": _choose_asymmetric,
    "quantized_decomposed.choose_qparams_symmetric": _choose_symmetric,
    "quantized_decomposed.choose_qparams_per_token": _choose_symmetric_by_token,
    "quantized_decomposed.choose_qparams_per_token_asymmetric": _choose_asymmetric_by_token,
}

# The library writes these in plain PyTorch.
COMPOSITES = {
    "torchao.choose_qparams_affine",
    "torchao.choose_scale_float8",
}
