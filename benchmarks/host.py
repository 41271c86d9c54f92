"""The host's time for a call of a compiled module, with the engine's own module taken out."""

import timeit
from typing import Any

import torch
from torch import nn

import torchtrt_dyn
from testbed.engines import compiling
from testbed.rows import DEVICE, SETTINGS, ranged
from torchtrt_dyn._compat import torch_tensorrt

from .attempts import side
from .building import Progress
from .results import Result, Target

_CALLS, _REPEATS, _PIECES = 2000, 9, 60


class Totals(nn.Module):
    def __init__(self, pieces: int) -> None:
        super().__init__()
        self.linear = nn.Linear(8, 8)
        for number in range(pieces):
            self.register_buffer(f"total_{number}", torch.zeros(8))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for total in self.buffers():
            x = x + total.add_(x.mean(0))
        return self.linear(x)


@torch.no_grad()
def _microseconds(pieces: int, is_stock: bool) -> float:
    model, spec = Totals(pieces).eval().to(DEVICE), [ranged((2, 4, 16), 8)]
    program, x = torchtrt_dyn.export(model, spec), torch.rand(5, 8, device=DEVICE)
    with side(is_stock), compiling(DEVICE) as parts:
        module = torch_tensorrt.dynamo.compile(program, spec, **SETTINGS)
    (engine,), results = parts.engines, list[Any]()
    with engine.register_forward_hook(lambda _, inputs, outputs: results.append(outputs)):
        module(x)
    engine.forward = lambda *inputs: results[0]
    return min(timeit.repeat(lambda: module(x), number=_CALLS, repeat=_REPEATS)) / _CALLS * 1e6


def host(on_step: Progress) -> Result:
    on_step("Timing calls")
    stock, pack, stateful = (_microseconds(*x) for x in [(0, True), (0, False), (_PIECES, False)])
    rows = [
        {"route": "stock", "tensors of state": 0, "microseconds": stock},
        {"route": "pack", "tensors of state": 0, "microseconds": pack},
        {"route": "pack", "tensors of state": _PIECES, "microseconds": stateful},
    ]
    targets = [
        Target("time of a call, against stock", pack / stock, 1),
        Target("microseconds for each tensor of state", (stateful - pack) / _PIECES, 2),
    ]
    return Result("Host time", rows, targets)
