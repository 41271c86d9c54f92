"""Operators on float64 tensors, written on pairs of float32s. Each has its operator's arguments."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from ...._compat import pytree
from . import double_float as pairs
from .double_float import DoubleFloat

Formula = Callable[..., Any]


def _guarded(exact: Formula, plain: Formula) -> Formula:
    def formula(*operands: DoubleFloat) -> DoubleFloat:
        return pairs.unless_infinite(exact(*operands), plain(*(x.high for x in operands)))

    return formula


add = _guarded(pairs.add, torch.add)
multiply = _guarded(pairs.multiply, torch.mul)
quotient = _guarded(pairs.divide, torch.div)
sqrt = _guarded(pairs.sqrt, torch.sqrt)
exp = _guarded(pairs.exp, torch.exp)
log = _guarded(pairs.log, torch.log)
floor = _guarded(pairs.floor, torch.floor)
cos = partial(pairs.sin, phase=math.pi / 2)


def subtract(a: DoubleFloat, b: DoubleFloat) -> DoubleFloat:
    difference: DoubleFloat = add(a, pairs.negative(b))
    return difference


def _scaled(x: DoubleFloat, factor: float) -> DoubleFloat:
    return x if factor == 1 else multiply(x, pairs.number(factor, x))


def ceil(x: DoubleFloat) -> DoubleFloat:
    return pairs.negative(floor(pairs.negative(x)))


def trunc(x: DoubleFloat) -> DoubleFloat:
    return pairs.where(x.high < 0, ceil(x), floor(x))


def nearest(x: DoubleFloat) -> DoubleFloat:
    """A tie goes to the even one."""
    raised = add(x, pairs.number(0.5, x))
    above = floor(raised)
    return pairs.where(_equal(above, raised), _scaled(floor(_scaled(above, 0.5)), 2), above)


def divide(a: DoubleFloat, b: DoubleFloat, rounding_mode: str | None = None) -> DoubleFloat:
    rounded: dict[str | None, Formula] = {None: lambda x: x, "floor": floor, "trunc": trunc}
    result: DoubleFloat = rounded[rounding_mode](quotient(a, b))
    return result


def _rest(a: DoubleFloat, b: DoubleFloat, rounding_mode: str) -> DoubleFloat:
    return subtract(a, multiply(divide(a, b, rounding_mode), b))


def power(base: DoubleFloat, exponent: DoubleFloat, known: float | None = None) -> Any:
    if known is not None and known < 0:
        return quotient(pairs.number(1, base), power(base, pairs.negative(exponent), -known))
    if known == 0.5:
        return sqrt(base)
    if known is not None and known in range(1, 9):
        return reduce(multiply, [base] * int(known))
    exact = pairs.exp(pairs.multiply(pairs.log(base), exponent))
    plain = base.high**exponent.high
    return pairs.unless_infinite(pairs.where(base.high > 0, exact, pairs.of(plain)), plain)


def _equal(a: DoubleFloat, b: DoubleFloat) -> Tensor:
    return (a.high == b.high) & (a.low == b.low)


def minimum(a: DoubleFloat, b: DoubleFloat) -> DoubleFloat:
    return pairs.where(pairs.less(b, a) | b.high.isnan(), b, a)


def maximum(a: DoubleFloat, b: DoubleFloat) -> DoubleFloat:
    return pairs.where(pairs.less(a, b) | b.high.isnan(), b, a)


def clamp(
    x: DoubleFloat, low: DoubleFloat | None = None, high: DoubleFloat | None = None
) -> DoubleFloat:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _axes(x: DoubleFloat, dim: Any) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim or range(x.high.ndim))


def _accumulated(x: DoubleFloat, axes: list[int], total: Callable[[Tensor], Tensor]) -> DoubleFloat:
    largest = x.high.abs().amax(axes, keepdim=True)
    return pairs.unless_infinite(pairs.accumulated(x, total, largest), total(x.high))


def total(x: DoubleFloat, dim: Any = None, keepdim: bool = False, **_: Any) -> DoubleFloat:
    axes = _axes(x, dim)
    result = _accumulated(x, axes, lambda x: x.sum(axes, keepdim=True))
    return result if keepdim else result.each(lambda x: x.squeeze(axes))


def _count(x: DoubleFloat, dim: Any) -> DoubleFloat:
    return size(math.prod(x.high.shape[axis] for axis in _axes(x, dim)), x.high.device)


def mean(x: DoubleFloat, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
    return quotient(total(x, dim, keepdim), _count(x, dim))


def variance(x: DoubleFloat, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    deviation = subtract(x, mean(x, dim, True))
    free = subtract(_count(x, dim), pairs.number(1 if correction is None else correction, x))
    return quotient(total(multiply(deviation, deviation), dim, keepdim), free)


def largest(x: DoubleFloat, dim: Any = None, keepdim: bool = False) -> DoubleFloat:
    axes = _axes(x, dim)
    lows = x.low.where(x.high == x.high.amax(axes, keepdim=True), -torch.inf)
    return DoubleFloat(x.high.amax(axes, keepdim), lows.amax(axes, keepdim))


def smallest(x: DoubleFloat, dim: Any = None, keepdim: bool = False) -> DoubleFloat:
    return pairs.negative(largest(pairs.negative(x), dim, keepdim))


def softmax(x: DoubleFloat, dim: int, half_to_float: bool) -> Any:
    powers = exp(subtract(x, largest(x, dim, True)))
    return quotient(powers, total(powers, dim, True))


def log_softmax(x: DoubleFloat, dim: int, half_to_float: bool) -> DoubleFloat:
    x = subtract(x, largest(x, dim, True))
    return subtract(x, log(total(exp(x), dim, True)))


def matmul(a: DoubleFloat, b: DoubleFloat) -> DoubleFloat:
    terms = multiply(a.each(lambda x: x.unsqueeze(-1)), b.each(lambda x: x.unsqueeze(-3)))
    return terms.each(lambda x: x.squeeze(-2)) if a.high.shape[-1] == 1 else total(terms, -2)


def size(n: Any, device: torch.device) -> DoubleFloat:
    return pairs.of(torch.scalar_tensor(n, dtype=torch.int64, device=device))


def arange(start: Any, end: Any, step: Any = 1, *, device: Any = None, **_: Any) -> DoubleFloat:
    if not any(isinstance(x, float) for x in (start, end, step)):
        return pairs.of(torch.arange(start, end, step, device=device))
    steps = pairs.of(torch.arange(math.ceil((end - start) / step), device=device))
    first = pairs.number(start, steps) if isinstance(start, float) else size(start, device)
    values: DoubleFloat = add(first, _scaled(steps, step))
    return values


def to_dtype(x: DoubleFloat, dtype: torch.dtype) -> Any:
    if dtype == torch.float64:
        return x
    if dtype.is_floating_point or dtype == torch.bool:
        return x.high.to(dtype)
    whole = trunc(x)
    return (whole.high.long() + whole.low.long()).to(dtype)


def on_each_part(operator: Formula, *args: Any, **kwargs: Any) -> DoubleFloat:
    def part(name: str) -> Any:
        return pytree.tree_map_only(
            DoubleFloat, lambda x: getattr(x, name), args, lambda x: isinstance(x, DoubleFloat)
        )

    return DoubleFloat(operator(*part("high"), **kwargs), operator(*part("low"), **kwargs))


def _padded(x: DoubleFloat, amounts: Sequence[int], value: float = 0) -> DoubleFloat:
    inside = torch.constant_pad_nd(torch.ones_like(x.high, dtype=torch.bool), amounts)
    return pairs.where(
        inside, on_each_part(torch.constant_pad_nd, x, amounts), pairs.number(value, x)
    )


# The first so many arguments of each are numbers or tensors, which it takes as pairs.
FORMULAS: dict[str, tuple[int, Formula]] = {
    "add": (2, lambda a, b, alpha=1: add(a, _scaled(b, alpha))),
    "sub": (2, lambda a, b, alpha=1: subtract(a, _scaled(b, alpha))),
    "mul": (2, multiply),
    "div": (2, divide),
    "truediv": (2, quotient),
    "floor_divide": (2, partial(divide, rounding_mode="floor")),
    "remainder": (2, partial(_rest, rounding_mode="floor")),
    "fmod": (2, partial(_rest, rounding_mode="trunc")),
    "pow": (2, power),
    "neg": (1, pairs.negative),
    "abs": (1, lambda x: pairs.where(x.high < 0, pairs.negative(x), x)),
    "relu": (1, lambda x: maximum(x, pairs.number(0, x))),
    "sqrt": (1, sqrt),
    "sym_sqrt": (1, sqrt),
    "sym_float": (1, lambda x: x),
    "exp": (1, exp),
    "log": (1, log),
    "log2": (1, lambda x: _scaled(log(x), 1 / math.log(2))),
    "log10": (1, lambda x: _scaled(log(x), 1 / math.log(10))),
    "sin": (1, pairs.sin),
    "cos": (1, cos),
    "tan": (1, lambda x: quotient(pairs.sin(x), cos(x))),
    "floor": (1, floor),
    "ceil": (1, ceil),
    "trunc": (1, trunc),
    "round": (1, nearest),
    "minimum": (2, minimum),
    "maximum": (2, maximum),
    "clamp": (3, clamp),
    "lt": (2, pairs.less),
    "gt": (2, lambda a, b: pairs.less(b, a)),
    "le": (2, lambda a, b: pairs.less(a, b) | _equal(a, b)),
    "ge": (2, lambda a, b: pairs.less(b, a) | _equal(a, b)),
    "eq": (2, _equal),
    "ne": (2, lambda a, b: ~_equal(a, b)),
    "where": (3, lambda condition, a, b: pairs.where(condition.high != 0, a, b)),
    "sum": (1, total),
    "mean": (1, mean),
    "var": (1, variance),
    "std": (1, lambda *args, **kwargs: sqrt(variance(*args, **kwargs))),
    "cumsum": (1, lambda x, dim, **_: _accumulated(x, [dim], lambda x: x.cumsum(dim))),
    "amax": (1, largest),
    "amin": (1, smallest),
    "max": (1, largest),
    "min": (1, smallest),
    "_softmax": (1, softmax),
    "_log_softmax": (1, log_softmax),
    "matmul": (2, matmul),
    "mm": (2, matmul),
    "bmm": (2, matmul),
    "constant_pad_nd": (1, _padded),
    "scalar_tensor": (1, lambda x, **_: x),
    "arange": (0, arange),
    "sym_size": (1, lambda x, axis: x.high.shape[axis]),
}
