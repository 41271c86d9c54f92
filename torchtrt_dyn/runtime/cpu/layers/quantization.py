"""Quantizing and dequantizing: by tensor, by channel or by block."""

from torch import Tensor

from ....errors import NotVerifiedError
from ....network.formats import BY_TYPE, FP4, FP8, Format, in_blocks
from .base import Layer, evaluates, require


def _format(layer: Layer, output: int = 0) -> Format:
    return layer.choose(layer.outputs[output].dtype, {t.name: f for t, f in BY_TYPE.items()})


def _scale_of_each(layer: Layer, x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    require(zero is None or not zero.float().any(), "TensorRT has no zero point but 0")
    if scale.numel() == 1:
        return scale.float().reshape(())
    if scale.ndim != x.ndim:
        return scale.float().reshape(-1, *[1] * (x.ndim - 1 - layer.axis % x.ndim))
    for axis, (n, blocks) in enumerate(zip(x.shape, scale.shape, strict=True)):
        if n != blocks:
            if n % blocks:
                raise NotVerifiedError(f"the CPU evaluation lacks uneven blocks, in {layer.name}")
            scale = scale.float().repeat_interleave(n // blocks, axis)
    return scale.float()


@evaluates("QUANTIZE")
def quantize(layer: Layer, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    require((scale > 0).all(), "a scale must be positive")
    levels = _format(layer).nearest(x.float() / _scale_of_each(layer, x, scale, zero))
    return levels.to(layer.dtype)


@evaluates("DEQUANTIZE")
def dequantize(layer: Layer, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    return (x.float() * _scale_of_each(layer, x, scale, zero)).to(layer.dtype)


@evaluates("DYNAMIC_QUANTIZE")
def dynamic_quantize(layer: Layer, x: Tensor, outer: Tensor | None = None) -> list[Tensor]:
    if outer is None or (_format(layer), _format(layer, 1)) != (FP4, FP8):
        raise NotVerifiedError(f"the CPU evaluation finds only NVFP4's scales, in {layer.name}")
    parts = in_blocks(x.movedim(layer.axis, -1), outer.float(), FP4, layer.block_size)
    return [part.flatten(-2).movedim(-1, layer.axis) for part in parts]
