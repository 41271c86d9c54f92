"""Pooling with a window that is a size, as in `F.avg_pool2d(x, x.shape[2:])`, is a reduction."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._compat import check_size
from ..graph.nodes import expression_of, is_dynamic


def _for_each_axis(rank: int, values: Any) -> list[Any]:
    given = list(values) if isinstance(values, list | tuple) else [values]
    return given * rank if len(given) == 1 else given


def _is_same(a: Any, b: Any) -> bool:
    return bool(expression_of(a) == expression_of(b))


def _reduced(reduce: Callable[..., Tensor], x: Tensor, kernel: list[Any], stride: list[Any]) -> Any:
    """Where each window is the whole axis, or begins where the last one ends."""
    first = x.ndim - len(kernel)
    axes = list(zip(range(first, x.ndim), x.shape[first:], kernel, stride, strict=False))
    fit = all(_is_same(k, n) or _is_same(k, step) for _, n, k, step in axes)
    if not (fit and first in (1, 2) and len(stride) == len(kernel) and x.is_floating_point()):
        return NotImplemented
    for axis, n, k, _ in reversed(axes):
        check_size(k > 0)
        check_size(k <= n)
        count = 1 if _is_same(k, n) else n // k
        x = x.narrow(axis, 0, count * k).unflatten(axis, (count, k))
    return reduce(x, list(range(first + 1, x.ndim, 2)))


def _pool(
    reduce: Callable[..., Tensor], rank: int, x: Tensor, kernel: Any, stride: Any, *options: Any
) -> Any:
    """It takes none of the `options`, such as padding."""
    if not is_dynamic([kernel, stride]) or any(any(_for_each_axis(1, n)) for n in options):
        return NotImplemented
    is_given = stride is not None and _for_each_axis(rank, stride)
    kernel, stride = (_for_each_axis(rank, n) for n in (kernel, stride if is_given else kernel))
    return _reduced(reduce, x, kernel, stride) if len(kernel) == rank else NotImplemented


def _avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Any:
    return _pool(torch.mean, rank, input, kernel_size, stride, padding, ceil_mode, divisor_override)


def _max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    gaps = [n - 1 for n in _for_each_axis(rank, dilation)]
    options = padding, gaps, ceil_mode, return_indices
    return _pool(torch.amax, rank, input, kernel_size, stride, *options)


def _lp_pool(
    rank: int,
    input: Tensor,
    norm_type: Any,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> Any:
    def norm(x: Tensor, axes: list[int]) -> Tensor:
        return x.pow(norm_type).sum(axes).pow(1 / norm_type)

    is_finite = not isinstance(norm_type, float) or abs(norm_type) < torch.inf
    return _pool(norm, rank, input, kernel_size, stride, ceil_mode, not is_finite)


def _adaptive_max_pool(
    rank: int, input: Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    """Where each axis either stays, or becomes one bin."""
    pairs = list(zip(input.shape[-rank:], _for_each_axis(rank, output_size), strict=False))
    stay = [bins is None or _is_same(bins, n) for n, bins in pairs]
    is_simple = all(s or _is_same(bins, 1) for s, (_, bins) in zip(stay, pairs, strict=True))
    kernel = [1 if s else n for s, (n, _) in zip(stay, pairs, strict=True)]
    fixes_a_size = any(s and is_dynamic(n) for s, (n, _) in zip(stay, pairs, strict=True))
    if return_indices or len(pairs) != rank or not (is_simple and fixes_a_size):
        return NotImplemented
    return _reduced(torch.amax, input, kernel, kernel)


FORMS: dict[str, Callable[..., Any]] = {
    "avg_pool": _avg_pool,
    "max_pool": _max_pool,
    "lp_pool": _lp_pool,
    "adaptive_max_pool": _adaptive_max_pool,
}
