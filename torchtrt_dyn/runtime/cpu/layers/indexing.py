"""Layers that read or write at computed positions."""

import torch
from torch import Tensor

from ....errors import NotVerifiedError
from ....network.builder import ANY_WRITE_MAY_WIN
from ....network.ordering import MAX_TOP_K, TOP_K_AXES
from .base import Layer, axes_in, evaluates, require


def _positions(indices: Tensor, n: int) -> Tensor:
    require(((indices >= -n) & (indices < n)).all(), f"an index is outside an axis of length {n}")
    return indices.long().where(indices >= 0, indices + n)


def _coordinates(x: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    return tuple(map(_positions, indices.unbind(-1), x.shape))


@evaluates("GATHER")
def gather(layer: Layer, x: Tensor, indices: Tensor) -> Tensor:
    """An index outside its axis gives zero."""
    if layer.num_elementwise_dims:
        raise NotVerifiedError(f"the CPU evaluation lacks batched gathers, in {layer.name}")
    if layer.mode.name == "ND":
        coordinates = list(indices.unbind(-1))
        for axis, along in enumerate(coordinates):
            x, coordinates[axis] = _with_zero_outside(layer, x, along, axis)
        return x[tuple(coordinates)]
    axis = layer.axis
    x, positions = _with_zero_outside(layer, x, indices, axis)
    if layer.mode.name == "ELEMENT":
        return x.gather(axis, positions)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return x.index_select(axis, positions.flatten()).reshape(shape)


def _with_zero_outside(layer: Layer, x: Tensor, at: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    n, at = x.shape[axis], at.long()
    if layer.inputs[0].shape[axis] == -1 and ((at < 0) & (at >= -n)).any():
        raise NotVerifiedError(f"a negative index on a dynamic axis is undefined, in {layer.name}")
    is_inside = (at >= -n) & (at < n)
    if not is_inside.all():
        x = torch.cat([x, x.new_zeros(*x.shape[:axis], 1, *x.shape[axis + 1 :])], axis)
    return x, at.where(at >= 0, at + n).where(is_inside, n)


@evaluates("SCATTER")
def scatter(layer: Layer, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    require(x.dtype != torch.bool, "TensorRT scatters no booleans")
    if layer.mode.name == "ND":
        coordinates = _coordinates(x, indices)
        result = x.index_put(coordinates, updates)
        kept = result[coordinates]
    else:
        shapes = indices.shape, updates.shape
        require(shapes[0] == shapes[1], "{} indices for {} updates".format(*shapes))
        positions = _positions(indices, x.shape[layer.axis])
        result = x.scatter(layer.axis, positions, updates)
        kept = result.gather(layer.axis, positions)
    is_lost = (kept != updates) & ((kept == kept) | (updates == updates))
    if is_lost.any() and layer.metadata != ANY_WRITE_MAY_WIN:
        raise NotVerifiedError(f"two values for one place are undefined, in {layer.name}")
    return result


@evaluates("TOPK")
def top_k(layer: Layer, x: Tensor, k: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """TensorRT does not document its order among ties, nor of NaN. `./dev gpu` tries both."""
    (axis,) = axes_in(layer.axes)
    require(axis >= x.ndim - TOP_K_AXES, f"axis {axis} is none of the last four of {x.ndim}")
    count = layer.k if k is None else int(k)
    require(0 < count <= min(x.shape[axis], MAX_TOP_K), f"k is {count}, of {x.shape[axis]} values")
    values, indices = x.sort(dim=axis, descending=layer.op.name == "MAX", stable=True)
    index_dtype = torch.int64 if layer.outputs[1].dtype.name == "INT64" else torch.int32
    return values.narrow(axis, 0, count), indices.narrow(axis, 0, count).to(index_dtype)


@evaluates("NON_ZERO")
def non_zero(layer: Layer, x: Tensor) -> Tensor:
    return x.nonzero().T.to(layer.dtype)


@evaluates("NMS")
def suppression(
    layer: Layer,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    overlap: Tensor | float | None = None,
    least: Tensor | float | None = None,
) -> tuple[Tensor, Tensor]:
    if boxes.shape[0] != 1 or scores.shape[2] != 1:
        raise NotVerifiedError(
            f"the CPU evaluation suppresses one class of one image: {layer.name}"
        )
    if len(scores.unique()) < scores.numel():
        raise NotVerifiedError(f"the order of equal scores is undefined, in {layer.name}")
    corners, scores = boxes.reshape(-1, 2, 2), scores.flatten()
    low, high = corners.amin(1), corners.amax(1)  # It takes any two opposite corners.
    areas, left = (high - low).prod(1), scores.argsort(descending=True)[: layer.topk_box_limit]
    left, kept = left[scores[left] > (least or 0)], list[int]()
    while len(left) and len(kept) < most:
        best, left = int(left[0]), left[1:]
        sides = high[left].minimum(high[best]) - low[left].maximum(low[best])
        shared = sides.clamp(min=0).prod(1)
        left = left[~(shared / (areas[best] + areas[left] - shared) > (overlap or 0))]
        kept.append(best)
    chosen = torch.tensor([[0, 0, box] for box in kept], dtype=layer.dtype).reshape(-1, 3)
    return chosen, torch.tensor(len(kept), dtype=torch.int32)
