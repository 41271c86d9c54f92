"""Operators that PyTorch picks only for a GPU's tensors, as those that it picks for the CPU's.

So the engine that a GPU gets is the one that was checked with none.
"""

from typing import Any

import torch
from torch import Tensor

from .._compat import DispatchKey
from ..dispatch.registry import decomposition

aten = torch.ops.aten


@decomposition(aten._fused_rms_norm.default)
def fused_rms_norm(x: Tensor, shape: Any, weight: Tensor | None = None, eps: Any = None) -> Any:
    """Stock's formula squares half in half, and has another default for `eps`."""
    unfused = DispatchKey.CompositeImplicitAutograd
    return aten._fused_rms_norm.default._op_dk(unfused, x, shape, weight, eps)


@decomposition(aten.rms_norm.default)
def rms_norm(*args: Any, **kwargs: Any) -> Any:
    return fused_rms_norm(*args, **kwargs)[0]


def _widening_first(operator: Any) -> None:
    @decomposition(operator)
    def softmax(x: Tensor, dim: int, half_to_float: bool) -> Any:
        return operator(x.float(), dim, False) if half_to_float else NotImplemented


_widening_first(aten._softmax.default)
_widening_first(aten._log_softmax.default)


@decomposition(aten.mm.dtype)
@decomposition(aten.bmm.dtype)
def matmul_into(a: Tensor, b: Tensor, out_dtype: torch.dtype) -> Tensor:
    return a.to(out_dtype) @ b.to(out_dtype)


@decomposition(aten.cudnn_grid_sampler.default)
def grid_sample(x: Tensor, grid: Tensor) -> Any:
    return aten.grid_sampler_2d(x, grid, 0, 0, True)  # Bilinear, with zeros outside.


def _gates(x: Tensor, bias: Tensor | None, count: int) -> tuple[Tensor, ...]:
    return (x if bias is None else x + bias).chunk(count, 1)


@decomposition(aten._thnn_fused_lstm_cell.default)
def lstm_cell(
    given: Tensor,
    recurrent: Tensor,
    c: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The last result is only for training."""
    pairs = zip(_gates(given, input_bias, 4), _gates(recurrent, hidden_bias, 4), strict=True)
    admit, forget, new, emit = (a + b for a, b in pairs)
    c = forget.sigmoid() * c + admit.sigmoid() * new.tanh()
    return emit.sigmoid() * c.tanh(), c, torch.zeros_like(given)


@decomposition(aten._thnn_fused_gru_cell.default)
def gru_cell(
    given: Tensor,
    recurrent: Tensor,
    h: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    a, b = _gates(given, input_bias, 3), _gates(recurrent, hidden_bias, 3)
    reset, update = ((a[gate] + b[gate]).sigmoid() for gate in (0, 1))
    new = (a[2] + reset * b[2]).tanh()
    return new + update * (h - new), h.new_zeros(h.shape[0], 5 * h.shape[1])
