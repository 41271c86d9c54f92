"""Sorting, ranks and searching."""

from functools import partial

import torch

from ..dispatch.registry import converter
from ..graph.nodes import traced, uses_only_first_result
from ..network.builder import Builder, with_axis
from ..network.ordering import search, top_k
from ..network.tensor import Reduce, Tensor, Unary
from ..shapes.dim import Size, at_most, less
from .logic import common_dtype
from .promotion import Operand, computes_plainly, computing, promoted

aten = torch.ops.aten
ordering = partial(converter, when=computes_plainly)


@ordering(aten.topk.default, covers="topk")
def topk(
    net: Builder, x: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Tensor]:
    if not x.rank:
        return [x, net.scalar(0, torch.int64)]
    net.require(at_most(0, k) * at_most(k, x.shape[dim]), "k must lie inside its axis")
    values, positions = top_k(net, x, dim, k, largest)
    return [values, net.cast(positions, torch.int64)]


@ordering(aten.sort.default, aten.sort.stable, covers="sort, argsort")
def sort(
    net: Builder, x: Tensor, dim: int = -1, descending: bool = False, stable: object = None
) -> list[Tensor]:
    return topk(net, x, x.shape[dim] if x.rank else 1, dim, descending)


def _ranked(
    net: Builder, x: Tensor, dim: int, keepdim: bool, rank: Size, largest: bool
) -> list[Tensor]:
    """The value at `rank` in sorted order, counted from 1, and its position."""
    if not x.rank:
        return topk(net, x, 1)
    net.require(less(0, rank) * less(0, x.shape[dim]), "there is no such value in its axis")
    shape = with_axis(x.shape, dim, *[1] * keepdim)
    firsts = topk(net, x, rank, dim, largest)
    return [net.reshape(net.along(part, dim, rank - 1, 1), shape) for part in firsts]


def _best(net: Builder, x: Tensor, dim: int, keepdim: bool, largest: bool) -> list[Tensor]:
    """A NaN is the least value too, though it sorts last."""
    if largest or not x.dtype.is_floating_point:
        return _ranked(net, x, dim, keepdim, 1, largest)
    value, position = _ranked(net, -x, dim, keepdim, 1, largest=True)
    return [-value, position]


@ordering(aten.max.dim, aten.min.dim, covers="max and min with their indices")
def extreme(net: Builder, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
    largest = net.node.target is aten.max.dim
    if x.rank and uses_only_first_result(net.node):
        net.require(less(0, x.shape[dim]), "there is no such value in its axis")
        return [net.reduce(Reduce.MAX if largest else Reduce.MIN, x, dim, keep=keepdim)]
    return _best(net, x, dim, keepdim, largest)


@ordering(aten.argmax.default, aten.argmin.default, covers="argmax, argmin")
def arg_extreme(net: Builder, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    largest = net.node.target is aten.argmax.default
    if dim is None:
        return net.with_rank(_best(net, net.flatten(x), 0, False, largest)[1], x.rank * keepdim)
    return _best(net, x, dim, keepdim, largest)[1]


@ordering(aten.kthvalue.default, covers="kthvalue")
def kthvalue(
    net: Builder, x: Tensor, k: Size, dim: int = -1, keepdim: bool = False
) -> list[Tensor]:
    return _ranked(net, x, dim, keepdim, k, largest=False)


@ordering(aten.median.dim, covers="median")
def median(net: Builder, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
    """The lower of two middle values, or the first NaN."""
    values, positions = kthvalue(net, x, (x.shape[dim] + 1) // 2 if x.rank else 1, dim, keepdim)
    if not x.dtype.is_floating_point:
        return [values, positions]
    has_nan, first = _ranked(net, net.unary(Unary.ISNAN, x), dim, keepdim, 1, largest=True)
    return [net.where(has_nan, torch.nan, values), net.where(has_nan, first, positions)]


@ordering(aten.median.default, covers="median")
def median_of_all(net: Builder, x: Tensor) -> Tensor:
    return median(net, net.flatten(x), 0)[0]


@computing(aten.searchsorted.Tensor, aten.searchsorted.Scalar, covers="searchsorted")
def searchsorted(
    net: Builder,
    table: Tensor,
    x: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    table = table if sorter is None else net.gather_elements(table, -1, sorter)
    dtype = common_dtype(*map(traced, net.node.args[:2]))
    table, values = promoted(net, table, x, to=dtype)
    return search(net, table, values, right=right or side == "right")


@computing(aten.bucketize.Tensor, aten.bucketize.Scalar, covers="bucketize")
def bucketize(
    net: Builder, x: Operand, boundaries: Tensor, out_int32: bool = False, right: bool = False
) -> Tensor:
    return searchsorted(net, boundaries, x, right=right)
