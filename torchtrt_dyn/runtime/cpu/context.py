"""TensorRT's execution context, over the CPU evaluation and raw addresses.

It raises where TensorRT would log an error and return False, which the runtime may not notice.
"""

import ctypes
from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from ..._compat import trt
from ...errors import EngineError
from ...network.dtypes import TO_TORCH
from ...shapes.input_sizes import profiles_of


class Context:
    profiler = None

    def __init__(self, engine: Any) -> None:
        self._engine, self._profile = engine, 0
        self._inputs = {x.name: x for x in engine.network.inputs}
        self._outputs = {x.name: x for x in engine.network.outputs}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._allocators: dict[str, Any] = {}
        # These last for one run, because an address may not.
        self._given: dict[str, torch.Tensor] = {}
        self._addresses: dict[str, int] = {}
        self._results: dict[str, torch.Tensor] | None = None

    def set_optimization_profile_async(self, profile: int, stream: int) -> bool:
        self._profile = profile
        return True

    def set_input_shape(self, name: str, shape: Sequence[int]) -> bool:
        self._shapes[name], self._results = tuple(map(int, shape)), None
        return True

    def set_tensor_address(self, name: str, address: int) -> bool:
        if (x := self._inputs.get(name)) is None:
            self._addresses[name] = address
        elif x.is_shape_tensor:  # TensorRT reads these values on the host.
            self._given[name], self._results = _at(address, tuple(x.shape), x.dtype).clone(), None
        else:
            self._given[name], self._results = _at(address, self._shapes[name], x.dtype), None
        return True

    def set_output_allocator(self, name: str, allocator: Any) -> bool:
        self._allocators[name] = allocator
        return True

    def infer_shapes(self) -> list[str]:
        return [name for name in self._inputs if name not in self._given]

    def get_tensor_shape(self, name: str) -> tuple[int, ...]:
        """Only the evaluation knows it. The run that follows takes its results."""
        return tuple(self._evaluated()[name].shape)

    def execute_async_v3(self, stream: int) -> bool:
        results, addresses = self._evaluated(), self._addresses
        self._given, self._addresses, self._results = {}, {}, None
        for name in results.keys() - addresses.keys():
            x, allocator = results[name], self._allocators[name]
            addresses[name] = allocator.reallocate_output_async(
                name, 0, max(x.nbytes, 1), 1, stream
            )
            allocator.notify_shape(name, tuple(x.shape))
        # At a null address nothing runs. The outputs are then marked, as NaN or -1.
        runs = all(addresses.values())
        for name, x in results.items():
            target = _at(addresses[name], tuple(x.shape), self._outputs[name].dtype)
            if not runs:
                target.view(-1).view(torch.uint8).fill_(255)
            elif x.data_ptr() != target.data_ptr():
                target.copy_(x)
        return runs

    def _evaluated(self) -> dict[str, torch.Tensor]:
        if self._results is None:
            given, self._given = self._given, {}
            network, values = self._engine.network, [given[name] for name in self._inputs]
            refuse_misfits(network.inputs, self._engine.input_specs, values, self._profile)
            self._results = dict(zip(self._outputs, network.evaluate(values), strict=True))
        return self._results


def refuse_misfits(
    tensors: Sequence[trt.ITensor],
    specs: Sequence[Any],
    values: Sequence[torch.Tensor],
    chosen: int | None = None,
) -> None:
    """The chosen profile, or else any, must hold all `values`."""
    misfits: dict[int, str] = {}
    count = max((len(profiles_of(spec)) for spec in specs), default=1)
    numbers = range(count) if chosen is None else [chosen]
    for tensor, spec, value in zip(tensors, specs, values, strict=True):
        if value.dtype != TO_TORCH[tensor.dtype]:
            raise EngineError(f"{tensor.name} must be {TO_TORCH[tensor.dtype]}, not {value.dtype}")
        if value.ndim != len(tensor.shape):
            raise EngineError(f"{tensor.name} must have {len(tensor.shape)} axes, not {value.ndim}")
        given = tuple(value.flatten().tolist() if spec.is_shape_tensor else value.shape)
        profiles = profiles_of(spec)
        for number in numbers:
            spans = profiles[number % len(profiles)]
            if not all(span.min <= n <= span.max for span, n in zip(spans, given, strict=True)):
                low, _, high = zip(*spans, strict=True)
                misfits[number] = f"{tensor.name} is {given}, outside the profile {low} to {high}"
    if len(misfits) == len(numbers):
        raise EngineError("; ".join(misfits.values()))


def _at(address: int, shape: tuple[int, ...], kind: trt.DataType) -> torch.Tensor:
    dtype = TO_TORCH[kind]
    if not (size := prod(shape) * dtype.itemsize):
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=dtype).view(shape)
