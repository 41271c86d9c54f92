"""A counted TensorRT loop, such as stock's cumsum, evaluated as if it were one layer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._compat import trt
from ..errors import NotVerifiedError
from .layers.base import Layer, require

Values = dict[trt.ITensor, torch.Tensor]
Runner = Callable[[Layer, Values], None]


class Loop:
    """One output of a loop, with the layers that are repeated to compute it."""

    type_name = "LOOP"

    def __init__(self, end: Layer, layers: Sequence[Layer]) -> None:
        self._end = end
        own = [layer for layer in layers if layer.is_loop_boundary and layer.loop is end.loop]
        self._limits, self._iterators, self._recurrences = (
            [layer for layer in own if layer.type_name == kind]
            for kind in ("TRIP_LIMIT", "ITERATOR", "RECURRENCE")
        )
        # The body is whatever depends on a value that changes from one trip to the next.
        varying = {layer.outputs[0] for layer in self._iterators + self._recurrences}
        self.body: list[Layer] = []
        for layer in layers:
            if not layer.is_loop_boundary and varying.intersection(layer.inputs):
                self.body.append(layer)
                varying.update(layer.outputs)
        read = dict.fromkeys(tensor for layer in own + self.body for tensor in layer.inputs)
        self.inputs: list[Any] = [tensor for tensor in read if tensor not in varying]
        self.outputs = end.outputs

    def run(self, outer: Values, run_layer: Runner) -> None:
        is_counted = [layer.kind.name for layer in self._limits] == ["COUNT"]
        if not is_counted or self._end.kind.name != "CONCATENATE":
            raise NotVerifiedError(f"the CPU evaluation lacks the kind of loop of {self._end.name}")
        trips = int(outer[self._limits[0].inputs[0]])
        require(trips == int(outer[self._end.inputs[1]]), f"{self._end.name} has another length")
        values = outer | {layer.outputs[0]: outer[layer.inputs[0]] for layer in self._recurrences}
        results = []
        for trip in range(trips):
            for layer in self._iterators:
                index = -1 - trip if layer.reverse else trip
                values[layer.outputs[0]] = outer[layer.inputs[0]].select(layer.axis, index)
            for layer in self.body:
                run_layer(layer, values)
            results.append(values[self._end.inputs[0]])
            values |= {layer.outputs[0]: values[layer.inputs[1]] for layer in self._recurrences}
        outer[self.outputs[0]] = torch.stack(results, self._end.axis)
