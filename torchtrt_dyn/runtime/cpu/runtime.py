"""What the installed Torch-TensorRT's runtime does around an engine, its faults included."""

from collections.abc import Sequence
from typing import Any

import torch

from ..._compat import (
    BINDS_EMPTY_OUTPUTS,
    BINDS_INTEGERS_AT_THEIR_RANK,
    RETURNS_SIZES_AS_NUMBERS,
    trt,
)
from ...errors import EngineError
from ...network.dtypes import TO_TORCH
from ...shapes.input_sizes import profiles_of
from .network import Network


def bound_inputs(
    tensors: Sequence[trt.ITensor], specs: Sequence[Any], inputs: Sequence[Any], chosen: int | None
) -> list[torch.Tensor]:
    """The inputs as the engine gets them. The chosen profile, or else any, must hold them all."""
    if len(inputs) != len(tensors):
        raise EngineError(f"the engine takes {len(tensors)} inputs, not {len(inputs)}")
    values = list(map(_bound, tensors, inputs))
    misfits: dict[int, str] = {}
    count = max((len(profiles_of(spec)) for spec in specs), default=1)
    numbers = range(count) if chosen is None else [chosen]
    for tensor, spec, value in zip(tensors, specs, values, strict=True):
        given = tuple(value.flatten().tolist() if spec.is_shape_tensor else value.shape)
        profiles = profiles_of(spec)
        for number in numbers:
            spans = profiles[number % len(profiles)]
            if not all(span.min <= n <= span.max for span, n in zip(spans, given, strict=True)):
                low, _, high = zip(*spans, strict=True)
                misfits[number] = f"{tensor.name} is {given}, outside the profile {low} to {high}"
    if len(misfits) == len(numbers):
        raise EngineError("; ".join(misfits.values()))
    return values


def _bound(tensor: trt.ITensor, given: Any) -> torch.Tensor:
    value = torch.as_tensor(given, device="cpu").detach()
    if value.dtype != TO_TORCH[tensor.dtype]:
        raise EngineError(f"{tensor.name} must be {TO_TORCH[tensor.dtype]}, not {value.dtype}")
    is_number = not isinstance(given, torch.Tensor)
    # Of a shape tensor, the runtime passes only the address.
    if not value.ndim and (tensor.is_shape_tensor or (is_number and BINDS_INTEGERS_AT_THEIR_RANK)):
        return value.reshape(tuple(tensor.shape))
    if value.ndim != len(tensor.shape):
        raise EngineError(f"{tensor.name} must have {len(tensor.shape)} axes, not {value.ndim}")
    return value.contiguous()


def returned_outputs(outputs: list[torch.Tensor], has_allocator: bool) -> list[torch.Tensor]:
    """An empty output that is bound to null stops the engine, and nobody looks at the error."""
    if BINDS_EMPTY_OUTPUTS or has_allocator or all(x.numel() for x in outputs):
        return outputs
    return [_uninitialised(x) for x in outputs]


def without_trailing_aliases(outputs: list[torch.Tensor], network: Network) -> list[torch.Tensor]:
    own = [i for i, tensor in enumerate(network.outputs) if tensor not in network.aliased]
    return outputs[: own[-1] + 1] if own else outputs


def with_numbers(outputs: list[torch.Tensor], shapes: Any) -> list[Any]:
    """`shapes` is Torch-TensorRT's record of an engine's inputs and outputs."""
    if not (RETURNS_SIZES_AS_NUMBERS and shapes):
        return outputs
    numbers = {index for index, shape in enumerate(shapes["outputs"]) if shape.get("is_scalar")}
    return [x.item() if index in numbers else x for index, x in enumerate(outputs)]


def _uninitialised(x: torch.Tensor) -> torch.Tensor:
    return torch.full_like(x, torch.nan) if x.is_floating_point() else ~x
