"""Evaluating an INetworkDefinition, layer by layer, as strictly as an engine would run it."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import torch

from .._compat import ConversionContext, pytree, trt
from ..errors import EngineError, NotVerifiedError
from ..network.dtypes import TO_TORCH
from .layers import EVALUATORS
from .layers.base import Layer
from .loops import Loop, Values

Step = Layer | Loop


class Network:
    """A built network. It holds on to TensorRT's objects, which must not outlive their owner."""

    def __init__(self, ctx: ConversionContext, specs: Sequence[Any]) -> None:
        self._ctx = ctx
        self._specs = specs
        net = ctx.net
        self.inputs = [net.get_input(i) for i in range(net.num_inputs)]
        self.outputs = [net.get_output(i) for i in range(net.num_outputs)]
        self.layers = [Layer(net.get_layer(i), ctx.weight_refit_map) for i in range(net.num_layers)]

    def evaluate(self, inputs: Sequence[torch.Tensor | int]) -> list[torch.Tensor]:
        schedule = self._schedule
        if len(inputs) != len(self.inputs):
            raise EngineError(f"the engine takes {len(self.inputs)} inputs, not {len(inputs)}")
        values = {
            tensor: _checked_input(tensor, spec, value)
            for tensor, spec, value in zip(self.inputs, self._specs, inputs, strict=True)
        }
        readers = Counter([*self.outputs, *(t for layer in schedule for t in layer.inputs)])
        for step in schedule:
            if isinstance(step, Loop):
                step.run(values, _run)
            else:
                _run(step, values)
            readers.subtract(step.inputs)
            for tensor in step.inputs:
                if not readers[tensor]:
                    values.pop(tensor, None)
        return [values[t].clone(memory_format=torch.contiguous_format) for t in self.outputs]

    @cached_property
    def _schedule(self) -> list[Step]:
        """The steps that an output or an assertion needs, each after its inputs."""
        steps: list[Step] = [
            Loop(layer, self.layers) if layer.type_name == "LOOP_OUTPUT" else layer
            for layer in self.layers
        ]
        producers = {tensor: step for step in steps for tensor in step.outputs}
        pending = [producers[tensor] for tensor in self.outputs if tensor in producers]
        pending += [step for step in steps if step.type_name == "ASSERTION"]
        needs: dict[Step, list[Step]] = {}
        while pending:
            step = pending.pop()
            if step not in needs:
                needs[step] = [producers[tensor] for tensor in step.inputs if tensor in producers]
                pending += needs[step]
        kinds = {
            layer.type_name for s in needs for layer in (s.body if isinstance(s, Loop) else [s])
        }
        if lacking := sorted(kinds - EVALUATORS.keys()):
            raise NotVerifiedError(f"the CPU evaluation lacks these layers: {', '.join(lacking)}")
        return list(TopologicalSorter(needs).static_order())


def _checked_input(tensor: trt.ITensor, spec: Any, value: torch.Tensor | int) -> torch.Tensor:
    value = torch.as_tensor(value).detach()
    if value.dtype != TO_TORCH[tensor.dtype]:
        raise EngineError(f"{tensor.name} must be {TO_TORCH[tensor.dtype]}, not {value.dtype}")
    if spec.is_shape_tensor:
        value = value.reshape(-1)
    given = tuple(value.tolist() if spec.is_shape_tensor else value.shape)
    is_dynamic = isinstance(spec.shape, dict)
    low, high = (
        spec.shape[end] if is_dynamic else spec.shape for end in ("min_shape", "max_shape")
    )
    if len(given) != len(low) or not all(
        a <= n <= b for a, n, b in zip(low, given, high, strict=True)
    ):
        raise EngineError(f"{tensor.name} is {given}, outside the profile {low} to {high}")
    return value


def _run(layer: Layer, values: Values) -> None:
    operands = [None if tensor is None else values[tensor] for tensor in layer.inputs]
    try:
        results = pytree.tree_leaves(EVALUATORS[layer.type_name](layer, *operands))
    except NotVerifiedError:
        raise
    except NotImplementedError as error:
        raise NotVerifiedError(f"PyTorch cannot evaluate {layer.name}: {error}") from error
    except (RuntimeError, IndexError) as error:
        raise EngineError(f"{layer.name}: {error}") from error
    for tensor, (shape, dtype), result in zip(layer.outputs, layer.inferred, results, strict=True):
        # The builder inferred these by itself, so a difference means that the evaluation is off.
        fits = len(shape) == result.ndim and all(
            n in (-1, m) for n, m in zip(shape, result.shape, strict=True)
        )
        if not fits or dtype != result.dtype:
            raise NotVerifiedError(
                f"the CPU evaluation of {layer.name} gave {result.dtype}{list(result.shape)}, "
                f"but TensorRT expects {dtype}{list(shape)}"
            )
        values[tensor] = result
