"""Random values for an input."""

import re
from collections.abc import Callable
from enum import Enum
from typing import Any

import torch

from ..intercepting import Args, Func, Intercepting, Kwargs

Domain = tuple[float, float]  # Its end is excluded, as in `Input(tensor_domain=...)`.

_DEFAULT = (0.0, 2.0)
_LARGE, _SMALL = 200, 1 / 16
_ROUNDED = re.compile(r"linear|conv(\d|_t|olution)|matmul|mm\b|einsum|_norm\b|attention\b")


class Values(Enum):
    PLAIN = ""
    NEGATIVE = "negative values"
    LARGE = "large values"
    SMALL = "small values"  # In the place of plain ones, where the model magnifies their rounding.


def domain_of(example: object, dtype: torch.dtype) -> Domain:
    """The example's span, so that token ids and the like stay valid.

    A constant example, such as zeros, would hide every misplaced element, so it is not followed.
    """
    if not (isinstance(example, torch.Tensor) and example.numel()) or dtype.is_complex:
        return _DEFAULT
    is_native = dtype.itemsize > 1 and dtype.is_signed
    low, high = map(float, (example.detach() if is_native else example.float()).aminmax())
    return (low, high + (not dtype.is_floating_point)) if 0 < high - low < torch.inf else _DEFAULT


def random_tensor(
    shape: list[int], dtype: torch.dtype, domain: Domain, kind: Values, generator: torch.Generator
) -> torch.Tensor:
    if dtype.is_complex:
        return torch.randn(shape, dtype=dtype, generator=generator, device="cpu")
    low, high = domain
    if kind is Values.SMALL and dtype.is_floating_point:
        low, high = low * _SMALL, high * _SMALL
    if kind in (Values.NEGATIVE, Values.LARGE) and dtype != torch.bool:
        high = max(-low, high, _LARGE if kind is Values.LARGE else 2)
        # Negative integers seldom run at all, and must not keep large ones from being tried.
        is_signed = dtype.is_floating_point or (dtype.is_signed and kind is Values.NEGATIVE)
        low = -high if is_signed else max(low, 0)
    values = torch.empty(
        shape, dtype=torch.float32 if dtype.is_floating_point else torch.float64, device="cpu"
    )
    values.uniform_(low, high, generator=generator)
    return (values if dtype.is_floating_point else values.floor_()).to(dtype)


def nudged(x: torch.Tensor, share: float, generator: torch.Generator) -> torch.Tensor:
    """`x`, as if it had been rounded otherwise."""
    if not x.is_floating_point() or x.itemsize == 1:
        return x.clone()
    noise = torch.empty(x.shape, device="cpu")
    step = max(share, torch.finfo(x.dtype).eps)
    noise.uniform_(1 - step, 1 + step, generator=generator)
    return noise.to(x.device).mul_(x).to(x.dtype)


class RoundingOtherwise(Intercepting):
    """Each product and each norm gives a nudged result, as another kernel might."""

    def __init__(self, nudge: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self._nudge = nudge

    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        result = func(*args, **kwargs)
        is_rounded = _ROUNDED.search(getattr(func, "__name__", ""))
        return self._nudge(result) if is_rounded and type(result) is torch.Tensor else result
