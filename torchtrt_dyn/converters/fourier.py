"""Fourier transforms: by cuFFT where TensorRT has it, and else as matrix products.

A short transform is one product. A long one is split into short ones, so that neither its matrices
nor its work grow with the square of its length.
"""

import math
from collections.abc import Callable
from math import prod
from operator import mul
from typing import NamedTuple

import torch

from ..dispatch.registry import converter
from ..network.builder import FILL, Builder
from ..network.natives import Native
from ..network.tensor import Tensor, Unary
from ..operators.fourier import fourier
from ..shapes.dim import Size, bounds, ceil_divide, less, maximum

# The most points of a transform that is one product. Its matrix then takes 4 MiB for each part.
_SHORT = 1024


class _Complex(NamedTuple):
    real: Tensor
    imag: Tensor | None

    def each(self, function: Callable[[Tensor], Tensor]) -> "_Complex":
        return _Complex(function(self.real), None if self.imag is None else function(self.imag))

    def times(self, other: "_Complex", product: Callable[..., Tensor] = mul) -> "_Complex":
        (a, b), (c, d) = self, other
        assert d is not None
        if b is None:
            return _Complex(product(a, c), product(a, d))
        return _Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))


@converter(fourier)
def transform(
    net: Builder, real: Tensor, imag: Tensor | None, n: Size, outputs: Size, is_inverse: bool
) -> list[Tensor | None]:
    net.require(less(0, n), "a transform needs at least one point")
    x, sign = _Complex(real, imag), 1 if is_inverse else -1
    # The plugin reserves the memory that its longest transform needs, and a shorter may need more.
    has_plugin = isinstance(n, int) and net.layers.has(Native.FOURIER)
    if bounds(n).upper <= _SHORT and not has_plugin:
        return list(_transformed(net, x, n, outputs, sign))
    *lead, length = real.shape
    x = x.each(lambda t: net.along(net.reshape(t, (prod(lead), length)), 1, 0, n, outside=FILL))
    x = _by_plugin(net, x, is_inverse) if has_plugin else _transformed(net, x, n, n, sign)
    return list(x.each(lambda t: net.reshape(net.along(t, 1, 0, outputs), (*lead, outputs))))


@converter(torch.ops.aten._neg_view.default)
def negated(net: Builder, x: Tensor) -> Tensor:
    """The imaginary part of a conjugate, which the inverse transform of a real signal is."""
    return -x


def _by_plugin(net: Builder, x: _Complex, is_inverse: bool) -> _Complex:
    """Always from complex to complex: cuFFT's way back to real numbers overwrites its input."""
    rows, n = x.real.shape
    parts = x.real, net.full((rows, n), 0, torch.float32) if x.imag is None else x.imag
    pairs = net.concat([net.unsqueeze(part, 2) for part in parts], 2)
    pairs = net.along(pairs, 0, 0, maximum(rows, 1), outside=FILL)  # It takes no empty batch.
    settings = {"inverse": int(is_inverse), "onesided": 0, "ndims": 1}
    (result,) = net.layers.plugin(Native.FOURIER, [pairs.itensor], **settings)
    pairs = net.tensor(result, pairs.shape, torch.float32)
    real, imag = (net.window(pairs, start=(0, 0, i), size=(rows, n, 1)) for i in (0, 1))
    return _Complex(real, imag).each(lambda t: net.reshape(t, (rows, n)))


def _transformed(net: Builder, x: _Complex, n: Size, outputs: Size, sign: int) -> _Complex:
    """A long transform takes a matrix of whole rows, and gives all of its terms."""
    if bounds(n).upper <= _SHORT:
        return _by_matmul(net, x, n, outputs, sign)
    if isinstance(n, int):
        factor = next(f for f in range(min(math.isqrt(n), _SHORT), 0, -1) if n % f == 0)
        if factor > 1:
            return _in_two_stages(net, x, factor, n // factor, sign, _transformed)
    return _by_convolution(net, x, n, sign)


def _by_matmul(net: Builder, x: _Complex, n: Size, outputs: Size, sign: int) -> _Complex:
    *lead, length = x.real.shape
    rows = x.each(lambda t: net.with_rank(t, max(t.rank, 2)))
    roots = _roots(net, length, outputs, n, sign)
    if rows.imag is None and roots.imag is not None:
        # The builder would join the two products itself, and then copy each half of the result.
        stacked = net.concat([net.unsqueeze(part, 0) for part in (roots.real, roots.imag)], 0)
        both = net.matmul(net.reshape(rows.real, (1, prod(lead), length)), stacked)
        terms = _Complex(*(net.along(both, 0, at, 1) for at in (0, 1)))
    else:
        terms = rows.times(roots, net.matmul)
    return terms.each(lambda t: net.reshape(t, (*lead, outputs)))


def _in_two_stages(
    net: Builder, x: _Complex, a: int, b: Size, sign: int, inner: Callable[..., _Complex]
) -> _Complex:
    """Cooley and Tukey's: `a * b` points as a matrix, transformed down and then across."""
    rows = x.real.shape[0]
    x = _by_matmul(net, x.each(lambda t: net.reshape(t, (rows, a, b), (0, 2, 1))), a, a, sign)
    x = x.times(_roots(net, b, a, a * b, sign))
    x = x.each(lambda t: net.reshape(net.permute(t, (0, 2, 1)), (rows * a, b)))
    x = inner(net, x, b, b, sign)
    return x.each(lambda t: net.reshape(net.reshape(t, (rows, a, b), (0, 2, 1)), (rows, a * b)))


def _by_convolution(net: Builder, x: _Complex, n: Size, sign: int) -> _Complex:
    """Bluestein's, for a length whose factors are unknown: a convolution of one that has some."""
    a = min(math.isqrt(2 * bounds(n).upper) + 1, _SHORT)
    b = ceil_divide(2 * n - 1, a)
    length, here = a * b, net.reshape(net.arange(a * b, torch.int64), (1, a * b))
    distance = net.minimum(here, length - here)
    chirp = _turned(net, distance * distance, 2 * n, sign)
    assert chirp.imag is not None

    def staged(x: _Complex, sign: int) -> _Complex:
        return _in_two_stages(net, x, a, b, sign, _by_matmul)

    def cut(x: _Complex, size: Size) -> _Complex:
        return x.each(lambda t: net.along(t, 1, 0, size, outside=FILL))

    spectrum = staged(cut(x.times(cut(chirp, n)), length), -1)
    spectrum = spectrum.times(staged(_Complex(chirp.real, -chirp.imag), -1))
    return cut(staged(spectrum, 1), n).times(cut(chirp, n)).each(lambda t: t / length)


def _roots(net: Builder, rows: Size, columns: Size, n: Size, sign: int) -> _Complex:
    """`exp(sign * 2j * pi * row * column / n)`"""
    if isinstance(rows, int) and isinstance(columns, int) and isinstance(n, int):
        steps = torch.outer(*(torch.arange(count, device="cpu") for count in (rows, columns))) % n
        angles = steps.double() * (sign * 2 * math.pi / n)
        parts = (part.where(part.abs() > 1e-12, 0) for part in (angles.cos(), angles.sin()))
        return _Complex(*(net.constant(part, torch.float32) for part in parts))
    down, across = (net.arange(count, torch.int64) for count in (rows, columns))
    return _turned(net, net.unsqueeze(down, 1) * across, n, sign)


def _turned(net: Builder, steps: Tensor, n: Size, sign: int) -> _Complex:
    """Whole turns go first, in integers, so that a long transform loses no digits."""
    steps = (steps + n // 2) % n - n // 2
    angles = net.cast(steps, torch.float32) / n * (sign * 2 * math.pi)
    return _Complex(net.unary(Unary.COS, angles), net.unary(Unary.SIN, angles))
