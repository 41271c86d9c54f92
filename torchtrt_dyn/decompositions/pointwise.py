"""Functions that work element by element."""

import torch
from torch import Tensor

from ..dispatch.registry import decomposition

aten = torch.ops.aten


@decomposition(aten.exp2.default, covers="exp2, logaddexp2")
def exp2(x: Tensor) -> Tensor:
    return torch.pow(2.0, x)


@decomposition(aten.ldexp.Tensor, covers="ldexp")
def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    dtype = torch.result_type(x, exponent if exponent.is_floating_point() else 2.0)
    wide = torch.promote_types(dtype, torch.float32)
    return (x.to(wide) * torch.pow(2.0, exponent.to(wide))).to(dtype)


@decomposition(aten.fmax.default, covers="fmax")
def fmax(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a >= b) | (b != b), a, b)


@decomposition(aten.fmin.default, covers="fmin")
def fmin(a: Tensor, b: Tensor) -> Tensor:
    return torch.where((a <= b) | (b != b), a, b)


@decomposition(aten.glu.default, covers="glu")
def glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.unflatten(dim, (2, x.shape[dim] // 2)).unbind(dim % x.ndim)
    return torch.mul(value, gate.sigmoid())


@decomposition(aten.angle.default, covers="angle")
def angle(x: Tensor) -> Tensor:
    if x.is_complex():
        return torch.atan2(x.imag, x.real)
    return torch.where(x != x, x, (x < 0) * torch.pi).to(torch.result_type(x, 1.0))


@decomposition(aten.isin.Tensor_Tensor, covers="isin")
def isin(x: Tensor, choices: Tensor, assume_unique: bool = False, invert: bool = False) -> Tensor:
    found = (x.unsqueeze(-1) == choices.flatten()).any(-1)
    return ~found if invert else found


def _is_a_shift(x: Tensor, places: Tensor) -> Tensor:
    return (places >= 0) & (places < 8 * torch.result_type(x, places).itemsize)


@decomposition(aten.bitwise_left_shift.Tensor, covers="x << y")
def left_shift(x: Tensor, places: Tensor) -> Tensor:
    result = x.to(torch.result_type(x, places))
    for bit in range(6):
        result = torch.where(places // 2**bit % 2 == 1, result.long() * 2**2**bit, result)
    return torch.where(_is_a_shift(x, places), result, 0).to(torch.result_type(x, places))


@decomposition(aten.bitwise_right_shift.Tensor, covers="x >> y")
def right_shift(x: Tensor, places: Tensor) -> Tensor:
    result, steps = x.long(), torch.where(_is_a_shift(x, places), places, 63)
    for bit in range(6):
        result = torch.where(steps // 2**bit % 2 == 1, result // 2**2**bit, result)
    return result.to(torch.result_type(x, places))


@decomposition(aten._is_all_true.default, covers="torch._check_tensor_all")
def is_all_true(x: Tensor) -> Tensor:
    return x.all()


@decomposition(aten._is_any_true.default, covers="torch._is_any_true")
def is_any_true(x: Tensor) -> Tensor:
    return x.any()
