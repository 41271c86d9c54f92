"""Recurrent layers. The input's projection is one matrix product, and only the rest is a loop."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from .._compat import trt
from ..dispatch.registry import converter
from ..graph.nodes import arguments
from ..network.builder import Builder
from ..network.loops import State, scan
from ..network.tensor import Tensor
from ..shapes.dim import equal, less

aten = torch.ops.aten
Activation = trt.ActivationType

# From the gates' inputs, their recurrent parts and the state, to the next state.
Cell = Callable[..., list[Tensor]]


def _lstm(net: Builder, given: Tensor, recurrent: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
    sigmoid, tanh = (partial(net.activate, kind) for kind in (Activation.SIGMOID, Activation.TANH))
    admit, forget, new, emit = _gates(net, given + recurrent, 4)
    c = sigmoid(forget) * c + sigmoid(admit) * tanh(new)
    return [sigmoid(emit) * tanh(c), c]


def _gru(net: Builder, given: Tensor, recurrent: Tensor, h: Tensor) -> list[Tensor]:
    reset, update, _ = _gates(net, net.activate(Activation.SIGMOID, given + recurrent), 3)
    new = _gates(net, given, 3)[2] + reset * _gates(net, recurrent, 3)[2]
    new = net.activate(Activation.TANH, new)
    return [new + update * (h - new)]


def _elman(kind: trt.ActivationType) -> Cell:
    return lambda net, given, recurrent, h: [net.activate(kind, given + recurrent)]


def _gates(net: Builder, x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[-1] // count
    return [net.along(x, -1, gate * width, width) for gate in range(count)]


_CELLS: dict[Any, Cell] = {
    aten.lstm.input: _lstm,
    aten.gru.input: _gru,
    aten.rnn_tanh.input: _elman(Activation.TANH),
    aten.rnn_relu.input: _elman(Activation.RELU),
}


def _drops_nothing(node: Node) -> bool:
    given = arguments(node)
    return not (given["train"] and given["dropout"])


@converter(*_CELLS, when=_drops_nothing, covers="LSTM, GRU, RNN")
def recurrent(
    net: Builder,
    x: Tensor,
    hx: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Tensor]:
    x = net.permute(x, (1, 0, 2)) if batch_first else x
    initial, directions = [hx] if isinstance(hx, Tensor) else hx, 1 + bidirectional
    net.require(less(0, x.shape[0]), "the sequence must not be empty")
    net.require(equal(initial[0].shape[1], x.shape[1]), "the state must have the input's batch")
    each, finals = len(params) // (num_layers * directions), []
    for first in range(0, num_layers * directions, directions):
        state = [
            net.reshape(net.along(t, 0, first, directions), (directions, x.shape[1], t.shape[2]))
            for t in initial
        ]
        own = params[first * each : (first + directions) * each]
        weights = (net.concat([net.unsqueeze(w, 0) for w in own[i::each]], 0) for i in range(each))
        x, final = _layer(net, x, state, weights, has_biases)
        finals.append(final)
    states = [net.concat(parts, 0) for parts in zip(*finals, strict=True)]
    return [net.permute(x, (1, 0, 2)) if batch_first else x, *states]


def _layer(
    net: Builder, x: Tensor, state: State, weights: Iterator[Tensor], has_biases: bool
) -> tuple[Tensor, list[Tensor]]:
    """Both directions share one loop. They are the first axis of the state and of each weight."""
    of_input, of_state = next(weights), next(weights)
    input_bias, state_bias = (next(weights) if has_biases else None for _ in range(2))
    projection, (length, batch, width) = next(weights, None), x.shape
    directions = of_input.shape[0]

    def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        product = net.matmul(x, net.permute(weight, (0, 2, 1)))
        return product if bias is None else product + net.unsqueeze(bias, 1)

    def step(given: Tensor, *state: Tensor) -> tuple[State, State]:
        h, *rest = _CELLS[net.node.target](
            net, given, linear(state[0], of_state, state_bias), *state
        )
        h = h if projection is None else linear(h, projection)
        return [h], [h, *rest]

    def directions_of(steps: Tensor, flipped: int) -> list[Tensor]:
        """Of [length, directions, batch, width], each direction's part, one of them backwards."""
        parts = (net.along(steps, 1, i, 1) for i in range(directions))
        return [
            net.along(t, 0, length - 1, length, -1) if i == flipped else t
            for i, t in enumerate(parts)
        ]

    given = linear(net.reshape(x, (1, length * batch, width)), of_input, input_bias)
    given = net.reshape(given, (directions, length, batch, given.shape[2]), (1, 0, 2, 3))
    # A loop that runs forwards the builder unrolls, which at a batch of 1 it may never finish.
    rows = net.concat(directions_of(given, flipped=0), 1)
    (outputs,), final = scan(net, [rows], step, *state, from_last=True)
    joined = net.concat(directions_of(outputs, flipped=1), 3)
    return net.reshape(joined, (length, batch, joined.shape[3])), final
