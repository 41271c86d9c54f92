"""Layers that make, move or relabel data without computing on it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from ....errors import NotVerifiedError
from .base import Layer, evaluates, require


@evaluates("CONSTANT")
def constant(layer: Layer) -> Tensor:
    weights = layer.read_weights("weights", "CONSTANT")
    flat = torch.empty(0, dtype=layer.dtype) if weights is None else weights
    return flat.reshape(layer.inferred[0][0])


@evaluates("IDENTITY", "CAST")
def cast(layer: Layer, x: Tensor) -> Tensor:
    return x.to(layer.dtype)


@evaluates("SHAPE")
def shape(layer: Layer, x: Tensor) -> Tensor:
    return torch.tensor(x.shape, dtype=torch.int64)


@evaluates("ASSERTION")
def assertion(layer: Layer, condition: Tensor) -> tuple[()]:
    require(condition.all(), layer.message)
    return ()


@evaluates("CONCATENATION")
def concatenation(layer: Layer, *parts: Tensor) -> Tensor:
    require(len({part.dtype for part in parts}) == 1, "the inputs differ in dtype")
    return torch.cat(parts, layer.axis)


@evaluates("SHUFFLE")
def shuffle(layer: Layer, x: Tensor, shape: Tensor | None = None) -> Tensor:
    x = x.permute([layer.first_transpose[axis] for axis in range(x.ndim)])
    # An unset Dims is None from TensorRT-RTX 1.6 on, and has a negative length before.
    if shape is not None or (layer.reshape_dims is not None and layer.reshape_dims.__len__() >= 0):
        sizes = layer.sizes("reshape_dims", shape)
        if layer.zero_is_placeholder:
            sizes = [n or x.shape[axis] for axis, n in enumerate(sizes)]
        x = x.reshape(sizes)
    return x.permute([layer.second_transpose[axis] for axis in range(x.ndim)])


@evaluates("SQUEEZE")
def squeeze(layer: Layer, x: Tensor, axes: Tensor | None = None) -> Tensor:
    if axes is None:
        return x.squeeze()
    require(all(x.shape[axis] == 1 for axis in axes.tolist()), f"cannot squeeze {x.shape}")
    return x.squeeze(axes.tolist())


@evaluates("UNSQUEEZE")
def unsqueeze(layer: Layer, x: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted((axes.flatten() % (x.ndim + axes.numel())).tolist()):
        x = x.unsqueeze(axis)
    return x


@evaluates("SLICE")
def slice_(
    layer: Layer,
    x: Tensor,
    start: Tensor | None = None,
    size: Tensor | None = None,
    stride: Tensor | None = None,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
) -> Tensor:
    starts, sizes = layer.sizes("start", start), layer.sizes("shape", size)
    # In TensorRT-RTX 1.4, unset axes have a negative length.
    is_whole = (layer.axes is None or layer.axes.__len__() < 0) and axes is None
    chosen = range(x.ndim) if is_whole else [axis % x.ndim for axis in layer.sizes("axes", axes)]
    mode = layer.mode.name
    if not is_whole and mode != "STRICT_BOUNDS":
        raise NotVerifiedError(f"the CPU evaluation lacks padding of chosen axes, in {layer.name}")
    require(min(sizes, default=0) >= 0, f"the size {sizes} is negative")
    require(fill is None or fill.dtype == x.dtype, "the fill value has another dtype than the data")
    if 0 in sizes and mode != "STRICT_BOUNDS" and x.numel():
        return x.new_empty(sizes)
    steps = layer.sizes("stride", stride)
    for axis, first, count, step in zip(chosen, starts, sizes, steps, strict=True):
        n, positions = x.shape[axis], first + torch.arange(count) * step
        if mode == "FILL":
            edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
            x = torch.cat([x, x.new_zeros(edge) if fill is None else fill.expand(edge)], axis)
        elif count:
            require(n, f"axis {axis} is empty, and {count} values are read from it")
        x = x.index_select(axis, _sources(positions, n, mode, axis))
    return x


def _sources(positions: Tensor, n: int, mode: str, axis: int) -> Tensor:
    """Where each position reads in an axis of length `n`. The fill value stands at `n`."""
    inside = (positions >= 0) & (positions < n)
    if inside.all():
        return positions
    if mode == "FILL":
        return positions.where(inside, n)
    if mode == "WRAP":
        return positions % n
    if mode == "CLAMP":
        return positions.clamp(0, n - 1)
    require(
        mode == "REFLECT", f"index {positions[~inside][0]} is outside axis {axis} of length {n}"
    )
    folded = positions.abs() % max(2 * n - 2, 1)
    return folded.where(folded < n, 2 * n - 2 - folded)


# It gives the generator for one random layer. `check` sets it, to repeat eager's numbers.
GENERATOR: ContextVar[Callable[[], Any]] = ContextVar("generator", default=lambda: None)


@evaluates("FILL")
def fill(
    layer: Layer,
    shape: Tensor | None = None,
    start: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    sizes = layer.sizes("shape", shape)
    start = torch.tensor(layer.alpha) if start is None else start
    steps = torch.tensor([layer.beta]) if steps is None else steps
    if layer.operation.name == "RANDOM_UNIFORM":
        return torch.lerp(
            start, steps.squeeze(), torch.rand(sizes, generator=GENERATOR.get()())
        ).to(layer.dtype)
    if layer.operation.name == "RANDOM_NORMAL":
        return (start + steps.squeeze() * torch.randn(sizes, generator=GENERATOR.get()())).to(
            layer.dtype
        )
    layer.choose(layer.operation, {"LINSPACE": None})
    result = start.reshape(())
    for n, step in zip(sizes, steps, strict=True):
        result = result[..., None] + torch.arange(n) * step
    return result.to(layer.dtype)
