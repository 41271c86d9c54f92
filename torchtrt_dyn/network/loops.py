"""Loops inside an engine. The state keeps its shapes, and the trips share their memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from .._compat import trt
from ..sizes.dim import Size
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
    rows: Tensor,
    step: Callable[..., tuple[Tensor, State]],
    *state: Tensor,
    from_last: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    """`result[i], state = step(row, *state)` for the i-th row taken. Returns `result`, `state`."""
    loop, count = _Loop(net, state), net.scalar(rows.shape[0], torch.int32).itensor
    loop.add("trip_limit", count, trt.TripLimit.COUNT)
    row = loop.add("iterator", rows.itensor, 0, from_last).get_output(0)
    result, following = step(replace(rows, itensor=row, shape=rows.shape[1:]), *loop.state)
    stack = loop.add("loop_output", result.itensor, trt.LoopOutput.CONCATENATE, 0)
    stack.set_input(1, count)
    stacked = net.tensor(stack.get_output(0), (rows.shape[0], *result.shape), result.dtype)
    return stacked, loop.close(following)
