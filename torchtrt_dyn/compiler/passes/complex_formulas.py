"""Operators on complex tensors, written on their real and imaginary parts."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import and_
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._compat import pytree
from ...operators.fourier import fourier

aten = torch.ops.aten


class Parts(NamedTuple):
    real: Any
    imag: Any


FORMULAS: dict[Any, Callable[..., Any]] = {}


def formula(*operators: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        FORMULAS.update(dict.fromkeys(operators, function))
        return function

    return register


def _parts(x: Any) -> Parts:
    if isinstance(x, Parts | complex):
        return Parts(x.real, x.imag)
    return Parts(x, torch.zeros_like(x) if isinstance(x, Tensor) else 0)


def _is_real(x: Any) -> bool:
    return not isinstance(x, Parts | complex)


def _on_each_part(op: Any, *args: Any, **kwargs: Any) -> Parts:
    """Of an operator that is linear in its complex arguments."""

    def part(name: str) -> Any:
        return pytree.tree_map(
            lambda x: x if _is_real(x) else getattr(x, name),
            args,
            is_leaf=lambda x: isinstance(x, Parts),
        )

    return Parts(op(*part("real"), **kwargs), op(*part("imag"), **kwargs))


def _linear(op: Any, x: Any, *args: Any, dtype: torch.dtype | None = None, **kwargs: Any) -> Any:
    """A sum's `dtype` is that in which it takes its operand."""
    x = to_dtype(x, dtype)
    return op(x, *args, **kwargs) if _is_real(x) else _on_each_part(op, x, *args, **kwargs)


_LINEAR = """
alias.default clone.default detach.default expand.default flip.default gather.default index.Tensor
index_select.default mean.default mean.dim neg.default permute.default repeat.default
_reshape_copy.default reshape.default roll.default select.int slice.Tensor squeeze.dim squeeze.dims
sum.default sum.dim_IntList transpose.int unsqueeze.default _unsafe_view.default view.default
slice_scatter.default select_scatter.default index_put.default cumsum.default
"""
for _packet, _overload in (name.split(".") for name in _LINEAR.split()):
    _op = getattr(getattr(aten, _packet), _overload)
    FORMULAS[_op] = partial(_linear, _op)

formula(aten.view_as_complex.default)(lambda x: Parts(x[..., 0], x[..., 1]))
formula(aten.view_as_real.default)(lambda x: torch.stack(list(x), -1))
formula(aten.complex.default)(lambda a, b: Parts(*torch.broadcast_tensors(a, b)))
formula(aten.polar.default)(lambda r, angle: Parts(r * angle.cos(), r * angle.sin()))
formula(aten._conj.default, aten._conj_physical.default)(lambda x: Parts(x.real, -x.imag))
formula(aten.sym_size.int)(lambda x, axis: x.real.shape[axis])
formula(aten.abs.default)(lambda x: (x.real * x.real + x.imag * x.imag).sqrt())
formula(aten.angle.default)(lambda x: torch.atan2(x.imag, x.real))
formula(aten.exp.default)(lambda x: FORMULAS[aten.polar.default](x.real.exp(), x.imag))
formula(aten.cat.default)(lambda xs, dim=0: _on_each_part(torch.cat, list(map(_parts, xs)), dim))
formula(aten.where.self)(lambda c, a, b: _on_each_part(torch.where, c, _parts(a), _parts(b)))
formula(aten.reciprocal.default)(lambda x: div(1, x))


@formula(aten.constant_pad_nd.default)
def pad(x: Parts, amounts: Sequence[int], value: Any = 0) -> Parts:
    return _on_each_part(aten.constant_pad_nd, x, amounts, _parts(value))


@formula(aten.full.default, aten.full_like.default)
def full(like: Any, value: Any, device: Any = None, dtype: Any = None, **_: Any) -> Any:
    like = like.real if isinstance(like, Parts) else like
    if isinstance(like, Tensor):
        like, device, dtype = like.shape, device or like.device, dtype or like.dtype.to_complex()
    dtype = dtype or torch.complex64
    parts = _on_each_part(torch.full, like, _parts(value), dtype=dtype.to_real(), device=device)
    return parts if dtype.is_complex else parts.real


@formula(aten.copy.default)
def copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    if _is_real(target):
        return aten.copy(target, source.real)
    return _on_each_part(aten.copy, target, _parts(source))


@formula(aten._to_copy.default)
def to_dtype(x: Any, dtype: torch.dtype | None = None, **_: Any) -> Any:
    if dtype is None:
        return x
    if dtype == torch.bool:
        return (x.real != 0) | (x.imag != 0)
    parts = Parts(*(part.to(dtype.to_real()) for part in _parts(x)))
    return parts if dtype.is_complex else parts.real


@formula(aten.add.Tensor, aten.add.Scalar)
def add(a: Any, b: Any, alpha: Any = 1) -> Parts:
    b = b if alpha == 1 else mul(_parts(b), alpha)
    return _on_each_part(lambda p, q: p + q, _parts(a), _parts(b))


@formula(aten.sub.Tensor, aten.sub.Scalar)
def sub(a: Any, b: Any, alpha: Any = 1) -> Any:
    return add(a, b, -alpha)


def _product(times: Callable[[Any, Any], Any], a: Any, b: Any) -> Parts:
    if _is_real(a) or _is_real(b):
        return _on_each_part(times, a, b)
    return Parts(
        times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real)
    )


mul = formula(aten.mul.Tensor, aten.mul.Scalar)(partial(_product, lambda p, q: p * q))
formula(aten.mm.default, aten.bmm.default, aten.matmul.default)(partial(_product, torch.matmul))


@formula(aten.div.Tensor, aten.div.Scalar)
def div(a: Any, b: Any) -> Parts:
    if not _is_real(b):
        a, b = mul(a, Parts(b.real, -b.imag)), b.real * b.real + b.imag * b.imag
    return Parts(a.real / b, a.imag / b)


def _transformed(x: Any, axis: int, n: Any, outputs: Any, sign: int) -> Parts:
    """The first `outputs` terms of a transform of length `n`."""
    real, imag = (x, None) if _is_real(x) else (x.real, x.imag.movedim(axis, -1))
    terms = fourier(real.movedim(axis, -1), imag, n, outputs, sign > 0)
    return Parts(*(part.movedim(-1, axis) for part in terms))


def _scaled(x: Any, lengths: Sequence[Any], normalization: int) -> Any:
    """0 leaves it, 1 divides by the root of the number of points, and 2 by that number."""
    if not normalization:
        return x
    count = torch.sym_float(math.prod(lengths))
    divisor = torch.sym_sqrt(count) if normalization == 1 else count
    return x / divisor if _is_real(x) else div(x, divisor)


@formula(aten._fft_c2c.default)
def fft(x: Any, dim: Sequence[int], normalization: int, forward: bool) -> Any:
    lengths = [x.real.shape[axis] for axis in dim]
    for axis, n in zip(dim, lengths, strict=True):
        x = _transformed(x, axis, n, n, -1 if forward else 1)
    return _scaled(x, lengths, normalization)


@formula(aten._fft_r2c.default)
def real_fft(x: Tensor, dim: Sequence[int], normalization: int, onesided: bool) -> Any:
    n = x.shape[dim[-1]]
    spectrum = fft(
        _transformed(x, dim[-1], n, n // 2 + 1 if onesided else n, -1), dim[:-1], 0, True
    )
    # A term that is its own mirror image is real. The least rounding would turn pi into -pi.
    own_mirrors = (_is_own_mirror(spectrum.real, axis, x.shape[axis]) for axis in dim)
    spectrum = Parts(spectrum.real, torch.where(reduce(and_, own_mirrors), 0, spectrum.imag))
    return _scaled(spectrum, [x.shape[axis] for axis in dim], normalization)


def _is_own_mirror(terms: Tensor, axis: int, n: Any) -> Tensor:
    k = torch.arange(terms.shape[axis], device=terms.device)
    return (k.eq(0) | (k * 2).eq(n)).reshape(-1, *[1] * (terms.ndim - 1 - axis))


@formula(aten._fft_c2r.default)
def inverse_real_fft(x: Parts, dim: Sequence[int], normalization: int, n: Any) -> Any:
    lengths, axis = [*(x.real.shape[axis] for axis in dim[:-1]), n], dim[-1]
    k = torch.arange(x.real.shape[axis], device=x.real.device)
    # Each term but the first and the middle one also stands for its mirror image.
    weights = (k * 2 <= n).to(x.real.dtype) + ((k > 0) & (k * 2 < n)).to(x.real.dtype)
    x = mul(fft(x, dim[:-1], 0, False), weights.reshape(-1, *[1] * (x.real.ndim - 1 - axis)))
    return _scaled(_transformed(x, axis, n, n, 1).real, lengths, normalization)
