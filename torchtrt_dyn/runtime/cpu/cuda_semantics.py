"""Where eager on a GPU differs from eager on the CPU, an engine follows the GPU."""

import re
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from ..._compat import pytree
from ...intercepting import Args, Func, Intercepting, Kwargs

aten = torch.ops.aten

_CONVOLUTION = re.compile(r"conv((_transpose)?\dd|olution)\b")
_PLAIN = torch.Tensor, torch.nn.Parameter
_NEAREST = aten.upsample_nearest1d.vec, aten.upsample_nearest2d.vec, aten.upsample_nearest3d.vec


class ResizingAsOnCuda(Intercepting):
    """The CPU ignores the factor where a length stays or doubles, as 2.1 does to a short one."""

    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        result, factors = func(*args, **kwargs), None
        if func is F.interpolate and kwargs["mode"] == "nearest":
            factors = None if kwargs["recompute_scale_factor"] else kwargs["scale_factor"]
        elif func in _NEAREST:
            factors = args[2]
        if factors is None or not args[0].is_cpu:
            return result
        x, factors = args[0], factors if isinstance(factors, Sequence) else [factors] * result.ndim
        if x.ndim == 4 and x.shape == result.shape:  # CUDA copies such an image.
            return result
        for axis, factor in zip(range(2, x.ndim), factors, strict=False):
            steps = torch.arange(result.shape[axis], dtype=torch.float32, device="cpu")
            x = x.index_select(axis, (steps * (1 / factor)).long().clamp(max=x.shape[axis] - 1))
        return x


class ConvolvingAsOnCuda(Intercepting):
    """In float32, and rounded once. Most CPUs take minutes over a network's float16 ones."""

    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        if _CONVOLUTION.match(getattr(func, "__name__", "")):
            tensors = filter(torch.is_tensor, [*args, *kwargs.values()])
            if all(type(x) in _PLAIN and x.dtype == torch.float16 for x in tensors):
                args, kwargs = pytree.tree_map_only(
                    torch.Tensor, torch.Tensor.float, (args, kwargs)
                )
                return func(*args, **kwargs).half()
        return func(*args, **kwargs)
