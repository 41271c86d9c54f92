"""Random operators, as formulas of `rand` and `randn` in float32."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from ..dispatch.registry import Function, decomposition

aten = torch.ops.aten

# `check` has eager PyTorch draw by these too.
RANDOM_OPERATORS: dict[Any, Callable[..., Any]] = {}

_HALVES = torch.float16, torch.bfloat16


def random_operator(*operators: Any, covers: str) -> Callable[[Function], Function]:
    """An engine cannot follow a `torch.Generator`, and has no float64 or complex draws."""

    def register(formula: Function) -> Function:
        @wraps(formula)
        def plain(*args: Any, generator: object = None, **kwargs: Any) -> Any:
            dtype = kwargs.get("dtype") or getattr(args[0], "dtype", torch.float32)
            if generator is not None or dtype == torch.float64 or dtype.is_complex:
                return NotImplemented
            return formula(*args, **kwargs)

        for operator in operators:
            RANDOM_OPERATORS[operator] = decomposition(operator, covers)(plain)
        return formula

    return register


def _uniform(size: Sequence[Any], device: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    values = torch.rand(size, dtype=torch.float32, device=device)
    if dtype == torch.float32:
        return values
    step = torch.finfo(dtype).eps / 2  # Rounding to the nearest could give 1.
    return ((values / step).floor() * step).to(dtype)


def _normal(size: Sequence[Any], device: Any) -> Tensor:
    return torch.randn(size, dtype=torch.float32, device=device)


def _exponential(x: Tensor) -> Tensor:
    """Never 0, and never infinite."""
    return -_uniform(x.shape, x.device).clamp(min=2**-25).log()


@random_operator(aten.rand.default, covers="")
def rand(size: Sequence[Any], dtype: Any = None, device: Any = None, **_: object) -> Any:
    dtype = dtype or torch.get_default_dtype()
    return _uniform(size, device, dtype) if dtype in _HALVES else NotImplemented


@random_operator(aten.randn.default, covers="")
def randn(size: Sequence[Any], dtype: Any = None, device: Any = None, **_: object) -> Any:
    dtype = dtype or torch.get_default_dtype()
    return _normal(size, device).to(dtype) if dtype in _HALVES else NotImplemented


@random_operator(aten.rand_like.default, covers="rand_like")
def rand_like(x: Tensor, dtype: Any = None, device: Any = None, **_: object) -> Tensor:
    return _uniform(x.shape, device or x.device, dtype or x.dtype)


@random_operator(aten.randn_like.default, covers="randn_like")
def randn_like(x: Tensor, dtype: Any = None, device: Any = None, **_: object) -> Tensor:
    return _normal(x.shape, device or x.device).to(dtype or x.dtype)


@random_operator(aten.uniform.default, covers="uniform_")
def uniform(x: Tensor, low: float = 0, high: float = 1) -> Tensor:
    return rand_like(x) * (high - low) + low


@random_operator(aten.normal_functional.default, covers="normal_")
def normal_like(x: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    return (_normal(x.shape, x.device) * std + mean).to(x.dtype)


@random_operator(
    aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor, covers="normal"
)
def normal(mean: Any, std: Any = 1) -> Any:
    x = mean + std
    return (_normal(x.shape, x.device) * std + mean).to(x.dtype)


@random_operator(aten.normal.float_float, covers="normal")
def normal_of_size(
    mean: float, std: float, size: Sequence[Any], dtype: Any = None, device: Any = None, **_: object
) -> Tensor:
    return (_normal(size, device) * std + mean).to(dtype or torch.get_default_dtype())


@random_operator(aten.log_normal.default, covers="log_normal_")
def log_normal(x: Tensor, mean: float = 1, std: float = 2) -> Tensor:
    return (_normal(x.shape, x.device) * std + mean).exp().to(x.dtype)


@random_operator(aten.exponential.default, covers="exponential_, gumbel_softmax")
def exponential(x: Tensor, lambd: float = 1) -> Tensor:
    return (_exponential(x) / lambd).to(x.dtype)


@random_operator(aten.geometric.default, covers="geometric_")
def geometric(x: Tensor, p: float) -> Tensor:
    return (_exponential(x) / -math.log1p(-p)).ceil().to(x.dtype)


@random_operator(aten.cauchy.default, covers="cauchy_")
def cauchy(x: Tensor, median: float = 0, sigma: float = 1) -> Tensor:
    return (((_uniform(x.shape, x.device) - 0.5) * math.pi).tan() * sigma + median).to(x.dtype)


@random_operator(
    aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor, covers="bernoulli"
)
def bernoulli(x: Tensor, p: Any = None) -> Tensor:
    return (_uniform(x.shape, x.device) < (x if p is None else p)).to(x.dtype)


@random_operator(aten.native_dropout.default, covers="dropout while training")
def dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if train is False:
        return NotImplemented
    is_kept = _uniform(x.shape, x.device) < 1 - p
    return x * is_kept * (1 / (1 - p) if p < 1 else 0), is_kept


@random_operator(aten.randint.low, covers="randint")
def randint(
    low: Any, high: Any, size: Sequence[Any], dtype: Any = None, device: Any = None, **_: object
) -> Any:
    """One float holds too few bits for a wide span, so three of them make 63."""
    digits = (_uniform([3, *size], device) * 2**21).long()
    bits = (digits[0] * 2**21 + digits[1]) * 2**21 + digits[2]
    return (bits % (high - low) + low).to(dtype or torch.int64)


@random_operator(aten.randint.default, covers="randint")
def randint_from_zero(high: Any, size: Sequence[Any], **options: Any) -> Any:
    return randint(0, high, size, **options)


@random_operator(
    aten.randint_like.default,
    aten.randint_like.low_dtype,
    aten.random.to,
    getattr(aten.random, "from"),
    covers="randint_like, random_ with an end",
)
def randint_like(x: Tensor, *ends: Any, dtype: Any = None, device: Any = None, **_: object) -> Any:
    low, high = (0, *ends)[-2:]
    if high is None:
        return NotImplemented
    return randint(low, high, x.shape, dtype or x.dtype, device or x.device)


@random_operator(aten.randperm.default, covers="randperm")
def randperm(n: Any, dtype: Any = None, device: Any = None, **_: object) -> Tensor:
    return _uniform([n], device).argsort(stable=True).to(dtype or torch.int64)


@random_operator(aten.multinomial.default, covers="multinomial")
def multinomial(weights: Tensor, num_samples: Any, replacement: bool = False) -> Tensor:
    if not replacement or (isinstance(num_samples, int) and num_samples == 1):
        # A race in which each class arrives at the rate of its weight.
        return (weights / _exponential(weights)).topk(num_samples).indices
    ends = weights.cumsum(-1, dtype=torch.float32)
    shares = 1 - _uniform([*weights.shape[:-1], num_samples], weights.device)
    return torch.searchsorted(ends, shares * ends[..., -1:])
