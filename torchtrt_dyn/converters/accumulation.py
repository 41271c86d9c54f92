"""Writing values at the positions in a tensor, where several may meet in one place."""

from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch.fx import Node

from .._compat import statically_known_true
from ..dispatch.registry import converter
from ..graph.nodes import arguments, tensors_of, traced, uses_only_first_result
from ..network.builder import Builder, with_axis
from ..network.ordering import search
from ..network.segments import merge_of, merged_by_slot
from ..network.tensor import Reduce, Tensor
from ..shapes.dim import Size, at_most, equal, maximum
from .out_of_bounds import Positions, checked, read, spoiled, written
from .promotion import Operand, as_tensor, computing, widened

aten = torch.ops.aten

_BAG_MODES = ("sum", "mean", "amax")
_MERGES = {"amax": Reduce.MAX, "amin": Reduce.MIN, "prod": Reduce.PROD, "multiply": Reduce.PROD}


def _reduced_into(
    net: Builder, old: Tensor, slots: Tensor, rows: Tensor, how: str, include_self: bool
) -> Tensor:
    """`old` and `rows` are matrices, and `slots` names a row of `old` for each of `rows`."""
    old, rows, width = widened(net, old), widened(net, rows), old.shape[1]
    if how == "mean":
        rows = net.concat([rows, net.full((rows.shape[0], 1), 1, rows.dtype)], 1)
    merge = _MERGES.get(how, Reduce.SUM)
    merged, is_hit = merged_by_slot(net, merge, rows, slots, old.shape[0])
    new = net.along(merged, 1, 0, width)
    new = merge_of(net, merge)(old, new) if include_self else new
    if how == "mean":
        count = net.maximum(net.along(merged, 1, width, 1) + int(include_self), 1)
        new = new / count if new.dtype.is_floating_point else new // count
    return net.where(is_hit, new, old)


@computing(aten.index_reduce.default, covers="index_reduce")
def index_reduce(
    net: Builder,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    include_self: bool = True,
) -> Tensor:
    old, rows = (net.move_axis(net.with_rank(t, 1), dim, 0) for t in (x, source))
    net.require(equal(prod(index.shape), rows.shape[0]), "each row of the source needs one index")
    matrices = [net.reshape(t, (t.shape[0], prod(old.shape[1:]))) for t in (old, rows)]
    new = _reduced_into(net, matrices[0], net.flatten(index), matrices[1], reduce, include_self)
    new = spoiled(net, new, checked(net, index, net.node.args[2], net.with_rank(x, 1), dim))
    return net.reshape(net.move_axis(net.reshape(new, old.shape), 0, dim), x.shape)


def _names_whole_rows(node: Node) -> bool:
    """Whether the index is a vector that was expanded over every other axis."""
    given = arguments(node)
    (x,), (index,) = tensors_of(given["input"]), tensors_of(given["index"])
    others = [axis for axis in range(index.ndim) if axis != given["dim"] % index.ndim]
    return given["index"].target is aten.expand.default and all(
        statically_known_true((index.stride(axis) == 0) & (index.shape[axis] == x.shape[axis]))
        for axis in others
    )


def _source(net: Builder, x: Tensor, index: Tensor, src: Operand) -> Tensor:
    """One value for each position. A source may be larger than its index."""
    values = net.with_rank(as_tensor(net, src, x.dtype), index.rank)
    if isinstance(src, Tensor):
        fits = prod(map(at_most, index.shape, values.shape))
        net.require(maximum(fits, equal(prod(index.shape), 0)), "the source has too few values")
        return net.window(values, size=index.shape)
    return net.broadcast(values, index.shape)


@computing(aten.scatter_reduce.two, aten.scatter_add.default, covers="scatter_add, scatter_reduce")
def scatter_reduce(
    net: Builder,
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Operand,
    reduce: str = "sum",
    include_self: bool = True,
) -> Tensor:
    shape, index = net.with_rank(x, 1).shape, net.with_rank(index, 1)
    if index.rank != len(shape):  # Eager takes any empty index.
        return x
    src, dim = _source(net, x, index, src), dim % len(shape)
    if _names_whole_rows(net.node):
        vector = net.window(index, size=with_axis((1,) * index.rank, dim, index.shape[dim]))
        return index_reduce(net, x, dim, vector, src, reduce, include_self)
    steps: list[Size] = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    positions = checked(net, index, net.node.args[2], net.with_rank(x, 1), dim)
    slots = net.cast(index, torch.int32) * steps[dim]
    slots = slots + net.iota(index.shape, with_axis(steps, dim, 0))
    slots = replace(positions, at=slots).or_else(net, -1)
    old, rows = (net.unsqueeze(net.flatten(t), 1) for t in (x, src))
    new = _reduced_into(net, old, net.flatten(slots), rows, reduce, include_self)
    return net.reshape(spoiled(net, new, positions), x.shape)


@computing(
    aten.scatter.src,
    aten.scatter.value,
    aten.scatter.reduce,
    aten.scatter.value_reduce,
    covers="scatter",
)
def scatter(
    net: Builder, x: Tensor, dim: int, index: Tensor, src: Operand, reduce: str | None = None
) -> Tensor:
    if reduce:
        return scatter_reduce(net, x, dim, index, src, reduce)
    old, index = net.with_rank(x, 1), net.with_rank(index, 1)
    if index.rank != old.rank:
        return x
    positions = checked(net, index, net.node.args[2], old, dim)
    return net.reshape(_scattered(net, old, dim, positions, _source(net, x, index, src)), x.shape)


def _scattered(net: Builder, x: Tensor, axis: int, positions: Positions, values: Tensor) -> Tensor:
    def write(x: Tensor, at: Tensor) -> Tensor:
        return net.scatter_elements(x, axis, at, values, may_meet=True)

    return written(net, x, axis, positions, write)


@converter(
    aten._embedding_bag.default,
    aten._embedding_bag_forward_only.default,
    when=uses_only_first_result,
    covers="embedding_bag",
)
def embedding_bag(
    net: Builder,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> list[Tensor]:
    rows = widened(net, read(net, weight, 0, checked(net, indices, net.node.args[1], weight, 0)))
    if per_sample_weights is not None:
        rows = rows * net.unsqueeze(widened(net, per_sample_weights), 1)
    (n, width), bags = rows.shape, offsets.shape[0] - include_last_offset
    if padding_idx < 0 and not include_last_offset and _has_even_bags(net.node):
        even = net.reshape(rows, (bags, n // maximum(bags, 1), width))
        result = net.reduce((Reduce.SUM, Reduce.AVG, Reduce.MAX)[mode], even, 1)
    else:
        slots = search(net, offsets, net.arange(n, offsets.dtype), right=True) - 1
        slots = net.where(net.equal(indices, padding_idx), -1, slots)
        zeros = net.full((bags, width), 0, rows.dtype)
        result = _reduced_into(net, zeros, slots, rows, _BAG_MODES[mode], include_self=False)
    return [net.cast(result, weight.dtype)]


def _has_even_bags(node: Node) -> bool:
    """PyTorch flattens a matrix of indices, and counts the offsets of its rows."""
    given: dict[str, Any] = arguments(node)
    if given["offsets"].target is not aten.arange.start_step:
        return False
    count = arguments(given["offsets"])
    (indices,), (offsets,) = tensors_of(given["indices"]), tensors_of(given["offsets"])
    step = traced(count["step"])
    return count["start"] == 0 and statically_known_true(
        offsets.shape[0] * step == indices.shape[0]
    )


@converter(aten.max_unpool2d.default, aten.max_unpool3d.default, covers="max_unpool")
def max_unpool(
    net: Builder, x: Tensor, indices: Tensor, output_size: list[Size], *_: object
) -> Tensor:
    lead = x.shape[: -len(output_size)]
    values, at = (net.reshape(t, (*lead, prod(x.shape[len(lead) :]))) for t in (x, indices))
    zeros = net.full((*lead, prod(output_size)), 0, x.dtype)
    positions = Positions(at, (at > -1) & (at < zeros.shape[-1]))
    return net.reshape(_scattered(net, zeros, -1, positions, values), (*lead, *output_size))
