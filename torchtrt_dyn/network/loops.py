"""Loops inside an engine. The state keeps its shapes, and the trips share their memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from .._compat import trt
from ..shapes.dim import Size
from .builder import Builder
from .tensor import Tensor

State = Sequence[Tensor]


class _Loop:
    def __init__(self, net: Builder, state: State) -> None:
        self._net, self._loop = net, net.layers.new("loop")
        self._recurrences = [self.add("recurrence", x.itensor) for x in state]
        self.state = [
            replace(x, itensor=layer.get_output(0))
            for x, layer in zip(state, self._recurrences, strict=True)
        ]

    def add(self, kind: str, *args: object) -> trt.ILayer:
        return self._net.layers.new(kind, *args, owner=self._loop)

    def close(self, following: State) -> list[Tensor]:
        """Feed `following` into the next trip. Returns the state after the last one."""
        for layer, x in zip(self._recurrences, following, strict=True):
            layer.set_input(1, x.itensor)
        ends = (self.add("loop_output", x.itensor, trt.LoopOutput.LAST_VALUE) for x in self.state)
        return [
            replace(x, itensor=end.get_output(0)) for x, end in zip(self.state, ends, strict=True)
        ]


def repeat(net: Builder, count: Size, step: Callable[..., State], *state: Tensor) -> list[Tensor]:
    """`for i in range(count): state = step(i, *state)`, where `i` is an int32 scalar."""
    loop = _Loop(net, [net.scalar(0, torch.int32), *state])
    loop.add("trip_limit", net.scalar(count, torch.int32).itensor, trt.TripLimit.COUNT)
    return loop.close([loop.state[0] + 1, *step(*loop.state)])[1:]


def repeat_while(
    net: Builder, holds: Callable[..., Tensor], step: Callable[..., State], *state: Tensor
) -> list[Tensor]:
    """`while holds(*state): state = step(*state)`"""
    loop = _Loop(net, [holds(*state), *state])
    loop.add("trip_limit", loop.state[0].itensor, trt.TripLimit.WHILE)
    following = step(*loop.state[1:])
    return loop.close([holds(*following), *following])[1:]


def scan(
    net: Builder,
    tables: Sequence[Tensor],
    step: Callable[..., tuple[State, State]],
    *state: Tensor,
    from_last: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """`results, state = step(*rows, *state)`, with a row of each table for each trip.

    Returns each result stacked in the order of the trips, and the last state.
    """
    length = tables[0].shape[0]
    loop, count = _Loop(net, state), net.scalar(length, torch.int32).itensor
    loop.add("trip_limit", count, trt.TripLimit.COUNT)

    def row_of(x: Tensor) -> Tensor:
        row = loop.add("iterator", x.itensor, 0, from_last).get_output(0)
        return replace(x, itensor=row, shape=x.shape[1:])

    def stacked(x: Tensor) -> Tensor:
        stack = loop.add("loop_output", x.itensor, trt.LoopOutput.CONCATENATE, 0)
        stack.set_input(1, count)
        return replace(x, itensor=stack.get_output(0), shape=(length, *x.shape))

    results, following = step(*map(row_of, tables), *loop.state)
    return list(map(stacked, results)), loop.close(following)
