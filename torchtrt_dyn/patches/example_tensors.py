"""The example tensor that each `Input` makes for itself."""

import copy
from collections.abc import Callable
from math import prod
from numbers import Integral
from typing import Any

from .._compat import torch_tensorrt
from ..capture.leaves import MAX_EXAMPLE_ELEMENTS
from ..errors import UsageError


def make_example(stock: Callable[..., Any], spec: Any, *args: Any, **kwargs: Any) -> Any:
    shape = spec.shape["opt_shape"] if isinstance(spec.shape, dict) else spec.shape
    if not all(isinstance(n, Integral) or hasattr(n, "__index__") for n in shape):
        raise UsageError(f"The sizes of an Input are whole numbers, unlike {tuple(shape)}.")
    if all(isinstance(n, Integral) for n in shape) and prod(map(int, shape)) > MAX_EXAMPLE_ELEMENTS:
        raise UsageError(
            f"An Input of {tuple(shape)} has {prod(map(int, shape)):,} elements at opt, and the "
            f"limit is {MAX_EXAMPLE_ELEMENTS:,}."
        )
    if spec.dtype is torch_tensorrt.dtype.unknown:
        spec = copy.copy(spec)
        spec.dtype = torch_tensorrt.dtype.f32
    return stock(spec, *args, **kwargs)
