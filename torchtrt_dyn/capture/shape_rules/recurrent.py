"""Shape inference for recurrent layers. PyTorch's own unrolls them at the example's length."""

from typing import Any

import torch

from .overriding import is_shape_inference

aten = torch.ops.aten

OPERATORS = aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input


def recurrent(x: torch.Tensor, *args: Any) -> Any:
    return _results(x, *args) if is_shape_inference(x) else NotImplemented


def fake_kernel(mode: Any, op: Any, *args: Any) -> Any:
    with mode:
        return _results(*args)


def _results(x: torch.Tensor, hx: Any, *settings: Any) -> Any:
    states, (*_, is_bidirectional, _) = [hx] if isinstance(hx, torch.Tensor) else hx, settings
    output = x.new_empty((*x.shape[:2], states[0].shape[2] * (1 + is_bidirectional)))
    return output, *(state.new_empty(state.shape) for state in states)
