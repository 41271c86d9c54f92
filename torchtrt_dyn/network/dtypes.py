"""Which of PyTorch's dtypes TensorRT has, and how the 8-bit ones travel inside an engine."""

import torch

from .._compat import trt

TO_TENSORRT = {
    torch.float32: trt.DataType.FLOAT,
    torch.float16: trt.DataType.HALF,
    torch.bfloat16: trt.DataType.BF16,
    torch.float8_e4m3fn: trt.DataType.FP8,
    torch.int64: trt.DataType.INT64,
    torch.int32: trt.DataType.INT32,
    torch.int8: trt.DataType.INT8,
    torch.uint8: trt.DataType.UINT8,
    torch.bool: trt.DataType.BOOL,
}
TO_TORCH = {theirs: ours for ours, theirs in TO_TENSORRT.items()}

# TensorRT takes uint8 and fp8 in and gives them out, but does not slice them. A wider type holds
# each of their values exactly. float64 gets this far only under `truncate_double`.
_CARRIERS = {
    torch.uint8: torch.float32,
    torch.float8_e4m3fn: torch.float16,
    torch.float64: torch.float32,
}


def carrier(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which values of `dtype` are held between layers."""
    return _CARRIERS.get(dtype, dtype)
