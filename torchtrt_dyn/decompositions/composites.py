"""Operators that PyTorch writes with others in C++, in a way that fixes or guards a size."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .._compat import DispatchKey, check_size
from ..dispatch.registry import Function, decomposition
from ..graph.nodes import expression_of

aten = torch.ops.aten

# Shape inference takes these too.
COMPOSITES: dict[Any, Callable[..., Any]] = {}


def composite(operator: Any, covers: str = "") -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        COMPOSITES[operator] = function
        return decomposition(operator, covers)(function)

    return register


def _pytorchs(operator: Any, *args: Any) -> Any:
    return operator._op_dk(DispatchKey.CompositeImplicitAutograd, *args)


@composite(aten.kron.default, covers="kron")
def kron(a: Tensor, b: Tensor) -> Tensor:
    rank = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    a = a.reshape([k for n in outer for k in (n, 1)])
    b = b.reshape([k for n in inner for k in (1, n)])
    return (a * b).reshape([n * m for n, m in zip(outer, inner, strict=True)])


@composite(aten.linalg_multi_dot.default, covers="linalg.multi_dot")
def multi_dot(tensors: Sequence[Tensor]) -> Any:
    """With dynamic sizes from left to right: the cheapest order would depend on them."""
    if all(isinstance(n, int) for x in tensors for n in x.shape):
        return _pytorchs(aten.linalg_multi_dot.default, tensors)
    return reduce(torch.matmul, tensors)


@composite(aten.take_along_dim.default, covers="take_along_dim")
def take_along_dim(x: Tensor, positions: Tensor, dim: int | None = None) -> Any:
    if dim is None or not x.ndim or x.ndim != positions.ndim:
        return _pytorchs(aten.take_along_dim.default, x, positions, dim)
    axis = range(x.ndim)[dim]
    others = torch.broadcast_shapes(*(t.shape[:axis] + t.shape[axis + 1 :] for t in (x, positions)))
    x, positions = (t.expand(*others[:axis], -1, *others[axis:]) for t in (x, positions))
    return x.gather(axis, torch.where(positions < 0, positions + x.shape[axis], positions))


def _transform(
    operator: Any, x: Tensor, s: Any = None, dim: Any = None, norm: str | None = None
) -> Any:
    """Given a length, PyTorch would guard on whether that pads or crops."""
    name = operator.__name__.partition(".")[0]
    is_several = name.endswith(("2", "n"))
    dim = {"t": -1, "2": [-2, -1], "n": None}[name[-1]] if dim is None else dim
    lengths = [] if s is None else list(s) if is_several else [s]
    axes = range(-len(lengths), 0) if dim is None else dim if is_several else [dim]
    is_of_half_a_spectrum = name.startswith(("fft_irfft", "fft_hfft"))
    for index, (axis, n) in enumerate(zip(axes, lengths, strict=False), 1):
        if expression_of(n) != -1:
            n = n // 2 + 1 if is_of_half_a_spectrum and index == len(lengths) else n
            if expression_of(n) != expression_of(x.shape[axis]):
                x = F.pad(x, [0, 0] * (~axis % x.ndim) + [0, n - x.shape[axis]])
    return _pytorchs(operator, x, s, dim, norm)


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    for _axes in ("", "2", "n"):
        _operator = getattr(aten, f"fft_{_kind}{_axes}").default
        composite(_operator)(partial(_transform, _operator))


def is_data_dependent(*tensors: Tensor) -> bool:
    """Whether a size is read from values. PyTorch cannot ask whether such a tensor is empty."""
    return any(
        isinstance(n, torch.SymInt) and n.node.hint is None for x in tensors for n in x.shape
    )


def _neighbours(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Each element but the last, and the one after it."""
    count = torch.sym_max(x.shape[dim] - 1, 0)
    at = torch.arange(count, device=x.device)
    return x.index_select(dim, at), x.index_select(dim, at + 1)


@composite(aten.diff.default, covers="diff")
def diff(x: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Any:
    parts = [part for part in (prepend, x, append) if part is not None]
    if not (n and is_data_dependent(*parts)):
        return _pytorchs(aten.diff.default, x, n, dim, prepend, append)
    x = torch.cat(parts, dim)
    for _ in range(n):
        earlier, later = _neighbours(x, dim)
        x = later != earlier if x.dtype == torch.bool else later - earlier
    return x


@composite(aten.trapezoid.dx, covers="trapezoid")
def trapezoid(y: Tensor, dx: Any = 1, dim: int = -1) -> Any:
    if not is_data_dependent(y):
        return aten.trapezoid.dx._op_dk(DispatchKey.CompositeImplicitAutograd, y, dx=dx, dim=dim)
    return torch.add(*_neighbours(y, dim)).sum(dim) * (dx / 2)


@composite(aten.cdist.default)
def cdist(a: Tensor, b: Tensor, p: float = 2, compute_mode: int | None = None) -> Any:
    if not is_data_dependent(a, b):
        return _pytorchs(aten.cdist.default, a, b, p, compute_mode)
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


@composite(aten.one_hot.default, covers="one_hot")
def one_hot(x: Tensor, num_classes: Any = -1) -> Tensor:
    if expression_of(num_classes) == -1:
        num_classes = x.max().item() + 1
        check_size(num_classes > 0)
    return (x.unsqueeze(-1) == torch.arange(num_classes, device=x.device)).long()
