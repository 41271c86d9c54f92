"""Evaluating an INetworkDefinition, layer by layer."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial

import torch

from ..._compat import pytree, trt
from ...errors import EngineError, NotVerifiedError
from .layers import EVALUATORS
from .layers.base import Layer
from .schedule import Schedule, Step, Values


class Network:
    """A built network. It holds on to TensorRT's objects, which must not outlive their owner."""

    def __init__(self, net: trt.INetworkDefinition, weights: Mapping[str, torch.Tensor]) -> None:
        self._net = net
        self.weights = weights
        self.inputs = [net.get_input(i) for i in range(net.num_inputs)]
        self.outputs = [net.get_output(i) for i in range(net.num_outputs)]
        self.layers = [Layer(net.get_layer(i), weights) for i in range(net.num_layers)]
        # For each output that is the memory of an input, that input.
        updates = (x for x in self.layers if x.type_name == "KV_CACHE_UPDATE")
        self.aliased = {x.outputs[0]: x.inputs[0] for x in updates}

    @torch.no_grad()
    def evaluate(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        values = self.values_of(inputs, self.outputs)
        fresh = partial(torch.clone, memory_format=torch.contiguous_format)
        return [values[t] if t in self.aliased else fresh(values[t]) for t in self.outputs]

    @torch.no_grad()
    def values_of(self, inputs: Sequence[torch.Tensor], wanted: Iterable[trt.ITensor]) -> Values:
        """Any other goes after its last reader. So is all inside a loop or a branch."""
        values = dict(zip(self.inputs, inputs, strict=True))
        readers = Counter([*wanted, *(t for step in self._steps for t in step.inputs)])
        with torch.device("cpu") if torch.get_default_device().type != "cpu" else nullcontext():
            for step in self._steps:
                _run(step, values)
                readers.subtract(step.inputs)
                for tensor in step.inputs:
                    if not readers[tensor]:
                        values.pop(tensor, None)
        return values

    def every_value(self, inputs: Sequence[torch.Tensor]) -> Values:
        outputs = (tensor for layer in self.layers for tensor in layer.outputs)
        return self.values_of(inputs, [*self.inputs, *outputs])

    @cached_property
    def _steps(self) -> list[Step]:
        assertions = [layer for layer in self.layers if layer.type_name == "ASSERTION"]
        # First, as the runtime checks them before it starts the engine.
        schedule = Schedule(self.layers)
        checks = schedule.steps_for([], *assertions)
        return list(dict.fromkeys([*checks, *schedule.steps_for(self.outputs)]))


def _run(layer: Step, values: Values) -> None:
    if not isinstance(layer, Layer):
        return layer.run(values, _run)
    if layer.type_name not in EVALUATORS:
        raise NotVerifiedError(f"the CPU evaluation lacks the layer {layer.type_name}")
    operands = [None if tensor is None else values[tensor] for tensor in layer.inputs]
    try:
        results = pytree.tree_leaves(EVALUATORS[layer.type_name](layer, *operands))
    except NotVerifiedError:
        raise
    except NotImplementedError as error:
        raise NotVerifiedError(f"PyTorch cannot evaluate {layer.name}: {error}") from error
    except (RuntimeError, IndexError) as error:
        raise EngineError(f"{layer.name}: {error}") from error
    layer.refuse_unread_settings()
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
