"""Arithmetic on numbers that are each the sum of two float32s, and so have about 46 bits.

Each product whose rounding would matter is exact, so a GPU may fuse it with the sum after it.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

_STEPS = 512  # Of a table, for each turn or for each unit.
_LARGEST_EXPONENT = 87
_FIXED_POINT = 2.0**40  # A sum of 2**23 such integers fits int64.


class DoubleFloat(NamedTuple):
    high: Tensor  # The nearest float32.
    low: Tensor

    def each(self, function: Callable[[Tensor], Tensor]) -> "DoubleFloat":
        return DoubleFloat(function(self.high), function(self.low))


def of(x: Tensor) -> DoubleFloat:
    """A float64 tensor must be a constant."""
    high = x.float()
    if x.dtype not in (torch.float64, torch.int64, torch.int32):
        return DoubleFloat(high, torch.zeros_like(high))
    if x.dtype == torch.float64:
        return DoubleFloat(high, (x - high).nan_to_num(0, 0, 0).float())
    return DoubleFloat(high, (x.long() - high.long()).float())


def number(value: float, like: DoubleFloat) -> DoubleFloat:
    return of(torch.full((), value, dtype=torch.float64, device=like.high.device))


def unless_infinite(exact: DoubleFloat, plain: Tensor) -> DoubleFloat:
    """The rounding error of an infinity is NaN. There float32's own result stands."""
    return where(exact.low.abs() < torch.inf, exact, of(plain))


def where(condition: Tensor, a: DoubleFloat, b: DoubleFloat) -> DoubleFloat:
    return DoubleFloat(*(torch.where(condition, *parts) for parts in zip(a, b, strict=True)))


def _sum(a: Tensor, b: Tensor) -> DoubleFloat:
    total = a + b
    from_b = total - a
    return DoubleFloat(total, (a - (total - from_b)) + (b - from_b))


def _corrected(x: Tensor, small: Tensor) -> DoubleFloat:
    total = x + small
    return DoubleFloat(total, small - (total - x))


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Of 12 bits each."""
    shifted = x * 4096 + x
    high = shifted - (shifted - x)
    return high, x - high


def negative(a: DoubleFloat) -> DoubleFloat:
    return a.each(torch.neg)


def add(a: DoubleFloat, b: DoubleFloat) -> DoubleFloat:
    total = _sum(a.high, b.high)
    return _sum(total.high, total.low + (a.low + b.low))


def subtract(a: DoubleFloat, b: DoubleFloat) -> DoubleFloat:
    return add(a, negative(b))


def multiply(a: DoubleFloat, b: DoubleFloat) -> DoubleFloat:
    (p, q), (r, s) = _halves(a.high), _halves(b.high)
    total = _corrected(p * r, p * s + q * r)
    return _corrected(total.high, total.low + q * s + (a.high * b.low + a.low * b.high))


def divide(a: DoubleFloat, b: DoubleFloat) -> DoubleFloat:
    first = a.high / b.high
    return _corrected(first, subtract(a, multiply(b, of(first))).high / b.high)


def sqrt(a: DoubleFloat) -> DoubleFloat:
    first = of(a.high.sqrt())
    return _corrected(first.high, subtract(a, multiply(first, first)).high / (2 * first.high))


def floor(a: DoubleFloat) -> DoubleFloat:
    whole = a.high.floor()
    return _sum(whole, torch.where(whole == a.high, a.low.floor(), 0))


def less(a: DoubleFloat, b: DoubleFloat) -> Tensor:
    return (a.high < b.high) | ((a.high == b.high) & (a.low < b.low))


def _whole_and_rest(a: DoubleFloat, steps: int) -> tuple[Tensor, DoubleFloat]:
    """`a` is `whole / steps + rest`."""
    whole = (a.high * steps).round()
    return whole, _sum(a.high - whole * (1 / steps), a.low)


def _looked_up(
    function: Callable[[Tensor], Tensor], at: Tensor, reach: int, step: float
) -> DoubleFloat:
    """`function(at * step)`, from a table that is folded in float64."""
    places = torch.arange(-reach, reach + 1, dtype=torch.float64, device=at.device)
    positions = (at.int().clamp(-reach, reach) + reach).reshape(-1)
    return of(function(places * step)).each(
        lambda x: x.index_select(0, positions).reshape(at.shape)
    )


def exp(a: DoubleFloat) -> DoubleFloat:
    units, rest = _whole_and_rest(a, 1)
    steps, rest = _whole_and_rest(rest, _STEPS)
    known = multiply(
        _looked_up(torch.exp, units, _LARGEST_EXPONENT, 1),
        _looked_up(torch.exp, steps, _STEPS // 2 + 1, 1 / _STEPS),
    )
    r = rest.high
    growth = _corrected(r, rest.low + r * r * (1 / 2 + r * (1 / 6 + r / 24)))
    result = add(known, multiply(known, growth))
    return where(a.high.abs() < _LARGEST_EXPONENT, result, of(a.high.exp()))


def log(a: DoubleFloat) -> DoubleFloat:
    """One step of Newton's method."""
    first = a.high.log()
    ratio = multiply(a, exp(of(-first)))
    return _sum(first, (ratio.high - 1) + ratio.low)


def sin(a: DoubleFloat, phase: float = 0) -> DoubleFloat:
    _, turn = _whole_and_rest(multiply(a, number(1 / math.tau, a)), 1)
    steps, rest = _whole_and_rest(turn, _STEPS)
    angle = multiply(rest, number(math.tau, a))

    def looked_up(function: Any) -> DoubleFloat:
        return _looked_up(lambda x: function(x + phase), steps, _STEPS, math.tau / _STEPS)

    sine, slope, r = looked_up(torch.sin), looked_up(torch.cos), angle.high
    line = add(sine, multiply(slope, angle))
    bend = r * r * (sine.high * (r * r / 24 - 1 / 2) - slope.high * r / 6)
    return _sum(line.high, line.low + bend)


def accumulated(a: DoubleFloat, total: Callable[[Tensor], Tensor], largest: Tensor) -> DoubleFloat:
    """A sum or a running sum, in integers. `largest` bounds the magnitudes that are summed."""
    unit = of(largest.clamp(min=2.0**-80) / _FIXED_POINT)
    high, low = divide(a, unit)
    whole = high.round()
    return multiply(of(total(whole.long() + (high - whole + low).round().long())), unit)
