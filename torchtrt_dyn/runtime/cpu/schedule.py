"""The order in which layers are evaluated. A loop or a conditional counts as one step."""

from collections.abc import Callable, Iterable, Sequence
from graphlib import TopologicalSorter
from itertools import count
from typing import Any

import torch

from ..._compat import trt
from ...errors import NotVerifiedError
from .layers.base import Layer, require

Values = dict[trt.ITensor, torch.Tensor]
Runner = Callable[["Step", Values], None]

_MAX_TRIPS = 10**6


class Schedule:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers
        self._producers = {tensor: layer for layer in layers for tensor in layer.outputs}
        self._blocks: dict[object, Loop | Conditional] = {}
        # In the network's order. On demand, a long row of loops would exhaust Python's stack.
        for layer in layers:
            if layer.type_name in ("LOOP_OUTPUT", "CONDITIONAL_OUTPUT"):
                self._step(layer)

    def steps_for(self, tensors: Iterable[trt.ITensor], *layers: Layer) -> list["Step"]:
        """What `tensors` need, and `layers`, each after its inputs."""
        pending: list[Step] = [*self._steps_behind(tensors), *layers]
        needs: dict[Step, list[Step]] = {}
        while pending:
            if (step := pending.pop()) not in needs:
                needs[step] = self._steps_behind(step.inputs)
                pending += needs[step]
        return list(TopologicalSorter(needs).static_order())

    def inside(
        self, entries: Iterable[Layer], results: Sequence[trt.ITensor]
    ) -> tuple[list["Step"], list[trt.ITensor]]:
        """The steps on the way from `entries` to `results`, and what else those read."""
        inner = {layer.outputs[0] for layer in entries}
        body = []
        for step in self.steps_for(results):
            if inner.intersection(step.inputs):
                body.append(step)
                inner.update(step.outputs)
        read = [*results, *(tensor for step in body for tensor in step.inputs)]
        return body, [tensor for tensor in read if tensor not in inner]

    def _steps_behind(self, tensors: Iterable[trt.ITensor]) -> list["Step"]:
        layers = (self._producers[tensor] for tensor in tensors if tensor in self._producers)
        entries = ("ITERATOR", "RECURRENCE", "CONDITIONAL_INPUT")
        return [self._step(layer) for layer in layers if layer.type_name not in entries]

    def _step(self, layer: Layer) -> "Step":
        if layer.block is None:
            return layer
        if layer.block not in self._blocks:
            kind = Loop if layer.type_name == "LOOP_OUTPUT" else Conditional
            own = [other for other in self._layers if other.block is layer.block]
            self._blocks[layer.block] = kind(own, self)
        return self._blocks[layer.block]


def _of_kinds(layers: Sequence[Layer], *kinds: str) -> list[list[Layer]]:
    return [[layer for layer in layers if layer.type_name == kind] for kind in kinds]


class Loop:
    def __init__(self, boundary: Sequence[Layer], schedule: Schedule) -> None:
        limits, self._iterators, self._recurrences, self._ends = _of_kinds(
            boundary, "TRIP_LIMIT", "ITERATOR", "RECURRENCE", "LOOP_OUTPUT"
        )
        self._limits = {layer.kind.name: layer.inputs[0] for layer in limits}
        entries = self._iterators + self._recurrences
        read = [tensor for layer in boundary for tensor in layer.inputs if tensor is not None]
        self._body, self.inputs = schedule.inside(entries, read)
        self._test, _ = schedule.inside(entries, list(self._limits.values()))
        self.outputs = [end.outputs[0] for end in self._ends]

    def run(self, outer: Values, run_step: Runner) -> None:
        values = outer | {layer.outputs[0]: outer[layer.inputs[0]] for layer in self._recurrences}
        stacks: dict[Layer, list[torch.Tensor]] = {end: [] for end in self._ends}
        counted = self._limits.get("COUNT")
        for trip in count() if counted is None else range(int(outer[counted])):
            if trip == _MAX_TRIPS:
                raise NotVerifiedError(f"a loop has not ended after {_MAX_TRIPS:,} trips")
            for layer in self._iterators:
                rows = outer[layer.inputs[0]].movedim(layer.axis, 0)
                if trip < len(rows):
                    values[layer.outputs[0]] = rows[-1 - trip if layer.reverse else trip]
                else:
                    require(counted is None, f"{layer.name} has no row {trip}")
            for step in self._test:
                run_step(step, values)
            if "WHILE" in self._limits and not values[self._limits["WHILE"]]:
                break
            for step in self._body:
                run_step(step, values)
            for end, stack in stacks.items():
                stack += [] if end.kind.name == "LAST_VALUE" else [values[end.inputs[0]]]
            values |= {layer.outputs[0]: values[layer.inputs[1]] for layer in self._recurrences}
        outer |= {end.outputs[0]: _result(end, stack, values) for end, stack in stacks.items()}


def _result(end: Layer, stack: list[torch.Tensor], values: Values) -> torch.Tensor:
    if end.kind.name == "LAST_VALUE":
        return values[end.inputs[0]]
    if not stack or len(stack) != int(values[end.inputs[1]]):
        raise NotVerifiedError(f"the trips do not fill {end.name}, whose rest is undefined")
    return torch.stack(stack[::-1] if end.kind.name == "REVERSE" else stack, end.axis)


class Conditional:
    def __init__(self, boundary: Sequence[Layer], schedule: Schedule) -> None:
        (test,), self._entries, self._ends = _of_kinds(
            boundary, "CONDITION", "CONDITIONAL_INPUT", "CONDITIONAL_OUTPUT"
        )
        self._condition = test.inputs[0]
        self.inputs: list[Any] = [layer.inputs[0] for layer in (test, *self._entries)]
        self._branches = []
        for side in (0, 1):
            body, read = schedule.inside(self._entries, [end.inputs[side] for end in self._ends])
            self._branches.append(body)
            self.inputs += read
        self.outputs = [end.outputs[0] for end in self._ends]

    def run(self, outer: Values, run_step: Runner) -> None:
        side = int(not outer[self._condition])
        values = outer | {layer.outputs[0]: outer[layer.inputs[0]] for layer in self._entries}
        for step in self._branches[side]:
            run_step(step, values)
        outer |= {end.outputs[0]: values[end.inputs[side]] for end in self._ends}


Step = Layer | Loop | Conditional
