"""Comparing tensors, and choosing between them."""

import operator
from collections.abc import Callable
from typing import Any

import torch

from ..graph.nodes import result_dtype, traced
from ..network.builder import Builder
from ..network.tensor import Op, Tensor
from .promotion import Operand, as_tensor, computing, promoted

aten = torch.ops.aten

_COMPARISONS: dict[Any, Callable[[Builder, Tensor, Tensor], Tensor]] = {
    aten.eq: lambda net, a, b: net.equal(a, b),
    aten.ne: lambda net, a, b: ~net.equal(a, b),
    aten.lt: lambda net, a, b: a < b,
    aten.gt: lambda net, a, b: a > b,
    aten.le: lambda net, a, b: (a < b) | net.equal(a, b),
    aten.ge: lambda net, a, b: (a > b) | net.equal(a, b),
}
_LOGICAL = {aten.logical_and: Op.AND, aten.logical_or: Op.OR, aten.logical_xor: Op.XOR}
_BITWISE = {aten.bitwise_and: Op.AND, aten.bitwise_or: Op.OR, aten.bitwise_xor: Op.XOR}


def _overloads(packets: Any, *names: str) -> list[Any]:
    return [getattr(packet, name) for packet in packets for name in names]


def _packet(net: Builder) -> Any:
    return net.node.target.overloadpacket  # type: ignore[union-attr]


def common_dtype(*examples: Any) -> torch.dtype:
    """`torch.result_type` of two traced values, which would fix a symbolic number."""
    plain = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}
    a, b = (
        torch.empty((1,) * min(x.ndim, 1), dtype=x.dtype, device="meta")
        if isinstance(x, torch.Tensor)
        else plain.get(type(x), x)
        for x in examples
    )
    return torch.result_type(a, b)


@computing(*_overloads(_COMPARISONS, "Tensor", "Scalar"), covers="x < y, x == y and the like")
def compare(net: Builder, a: Tensor, b: Operand) -> Tensor:
    dtype = common_dtype(*map(traced, net.node.args))
    return _COMPARISONS[_packet(net)](net, *promoted(net, a, b, to=dtype))


@computing(*_overloads(_LOGICAL, "default"), covers="logical_and, logical_or, logical_xor")
def logical(net: Builder, a: Tensor, b: Tensor) -> Tensor:
    return net.combine(_LOGICAL[_packet(net)], net.cast(a, torch.bool), net.cast(b, torch.bool))


@computing(aten.logical_not.default, covers="logical_not")
def logical_not(net: Builder, x: Tensor) -> Tensor:
    return ~net.cast(x, torch.bool)


@computing(*_overloads(_BITWISE, "Tensor", "Scalar", "Scalar_Tensor"), covers="x & y, x | y, x ^ y")
def bitwise(net: Builder, a: Operand, b: Operand) -> Tensor:
    op, dtype = _BITWISE[_packet(net)], result_dtype(net.node)
    if dtype == torch.bool:
        return net.combine(op, as_tensor(net, a, dtype), as_tensor(net, b, dtype))
    # TensorRT has these for booleans only, so an integer is taken apart, the sign first.
    a, b = promoted(net, a, b)
    width = torch.iinfo(a.dtype).bits - 1
    result = -net.cast(net.combine(op, a < 0, b < 0), a.dtype)
    for bit in reversed(range(width)):
        is_set = net.combine(op, *(x // 2**bit % 2 > 0 for x in (a, b)))
        result = result * 2 + net.cast(is_set, a.dtype)
    return result


@computing(aten.bitwise_not.default, covers="~x")
def bitwise_not(net: Builder, x: Tensor) -> Tensor:
    return ~x if x.dtype == torch.bool else -1 - promoted(net, x)[0]


_SHIFTS: dict[Any, Any] = dict.fromkeys((aten.bitwise_left_shift, aten.__lshift__), operator.mul)
_SHIFTS |= dict.fromkeys((aten.bitwise_right_shift, aten.__rshift__), operator.floordiv)


@computing(
    *_overloads((aten.__lshift__, aten.__rshift__), "Scalar"),
    *_overloads((aten.bitwise_left_shift, aten.bitwise_right_shift), "Tensor_Scalar"),
    when=lambda node: isinstance(node.args[1], int) and 0 <= node.args[1] < 31,
    covers="x << n, x >> n",
)
def shift(net: Builder, x: Tensor, bits: int) -> Tensor:
    shifted: Tensor = _SHIFTS[_packet(net)](promoted(net, x)[0], 2**bits)
    return shifted


@computing(aten.where.self, covers="where, masked_fill")
def where(net: Builder, condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    then, otherwise = (as_tensor(net, x, result_dtype(net.node)) for x in (then, otherwise))
    return net.where(net.cast(condition, torch.bool), then, otherwise)
