"""Quantization as TensorRT has it. A pass writes each library's own operators with these."""

import torch
from torch import Tensor

from ..network.formats import BY_NAME, rounded_to_nvfp4


@torch.library.custom_op("torchtrt_dyn::dequantize", mutates_args=())
def dequantize(levels: Tensor, scale: Tensor, format: str, axis: int, beside: Tensor) -> Tensor:
    """A weight. There is one scale, one for each index of `axis`, or one for each block of it.

    `beside` is what the weight meets. It is not read, but it keeps the weight from being folded
    into floats, and in the engine that uses it.
    """
    if scale.ndim == levels.ndim:
        scale = scale.repeat_interleave(levels.shape[axis] // scale.shape[axis], axis)
    else:
        scale = scale.reshape(-1, *[1] * (levels.ndim - axis - 1))
    return (levels.float() * scale.float()).to(scale.dtype)


@torch.library.custom_op("torchtrt_dyn::look_up_fp8", mutates_args=())
def look_up_fp8(levels: Tensor, scale: Tensor, format: str, axis: int, beside: Tensor) -> Tensor:
    """`dequantize` by tensor or channel, for a builder that would expand weights in fp8."""
    return dequantize(levels, scale, format, axis, beside)  # type: ignore[no-any-return]


for _operator in (dequantize, look_up_fp8):
    _operator.register_fake(lambda levels, scale, *rest: scale.new_empty(levels.shape))


@torch.library.custom_op("torchtrt_dyn::requantize", mutates_args=())
def requantize(x: Tensor, scale: float, format: str, dtype: torch.dtype) -> Tensor:
    """An activation, rounded to the nearest level of the format times `scale`."""
    return (BY_NAME[format].nearest(x.float() / scale) * scale).to(dtype).contiguous()


@torch.library.custom_op("torchtrt_dyn::requantize_to_nvfp4", mutates_args=())
def requantize_to_nvfp4(x: Tensor, outer: float, dtype: torch.dtype) -> Tensor:
    """An activation, rounded to fp4 with a scale that each block finds for itself."""
    return rounded_to_nvfp4(x, outer).to(dtype).contiguous()


for _operator in (requantize, requantize_to_nvfp4):
    _operator.register_fake(lambda x, *rest: x.new_empty(x.shape, dtype=rest[-1]))
