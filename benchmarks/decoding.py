"""One step of a decoder with a cache: by the pack, by stock and by the ONNX route."""

from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

import torchtrt_dyn
from testbed.cost import measuring
from testbed.engines import compiling
from testbed.rows import DEVICE, SETTINGS, ranged
from torchtrt_dyn._compat import torch_tensorrt
from torchtrt_dyn.capture.request import Request
from torchtrt_dyn.errors import summary
from torchtrt_dyn.runtime.cpu.engine import engine_of

from . import onnx_route
from .attempts import side
from .building import Progress
from .results import Result, Target
from .running import timed

_HEADS, _WIDTH, _LENGTHS = 8, 512, (256, 4096)


class Decoder(nn.Module):
    """An ONNX graph cannot write to its inputs, so for that route it returns the caches."""

    def __init__(self, returns_caches: bool) -> None:
        super().__init__()
        self.returns_caches, self.norm = returns_caches, nn.RMSNorm(_WIDTH)
        self.qkv, self.out = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)

    def forward(self, x: Any, start: Any, keys: Any, values: Any) -> Any:
        at = start + torch.arange(x.shape[1], device=x.device)
        q, k, v = self.qkv(self.norm(x)).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        write = torch.index_copy if self.returns_caches else torch.Tensor.index_copy_
        keys, values = write(keys, 2, at, k), write(values, 2, at, v)
        seen = torch.arange(keys.shape[2], device=x.device) <= at[:, None]
        y = x + self.out(
            F.scaled_dot_product_attention(q, keys, values, seen).transpose(1, 2).flatten(2)
        )
        return (y, keys, values) if self.returns_caches else y


def _inputs(length: int) -> list[Any]:
    cache = [ranged(1, _HEADS, length, _WIDTH // _HEADS, dtype=torch.half) for _ in "kv"]
    return [ranged(1, (1, 2, 64), _WIDTH, dtype=torch.half), ranged(1, dtype=torch.int64), *cache]


def _copied(net: Any, length: int) -> int:
    """The bytes of each output that is a whole cache in memory of its own."""
    layers = map(net.get_layer, range(net.num_layers))
    aliased = {x.get_output(0).name for x in layers if x.type.name == "KV_CACHE_UPDATE"}
    outputs = [x for x in map(net.get_output, range(net.num_outputs)) if x.name not in aliased]
    return sum(2 * prod(x.shape) for x in outputs if length in x.shape)


def _step(route: str, length: int) -> dict[str, Any]:
    model = Decoder(route == "ONNX").eval().to(DEVICE, torch.half).requires_grad_(False)
    if route == "ONNX":
        with torchtrt_dyn.disabled(), measuring() as cost:
            parsed = onnx_route.export(model, Request(model, _inputs(length), None))
            onnx_route.build(parsed, _inputs(length))
        return _figures(cost, _copied(parsed.network, length))
    program = torchtrt_dyn.export(model, _inputs(length))
    args = program.example_inputs[0]
    with side(route == "stock"), measuring() as cost, compiling(DEVICE) as parts:
        module = torch_tensorrt.dynamo.compile(program, _inputs(length), **SETTINGS)
    with torch.no_grad():
        module(*args[:2], keys := torch.zeros_like(args[2]), args[3])
    if not keys.any():
        raise RuntimeError("it drops the write")
    if DEVICE.type == "cuda":
        speed = 1000 / timed(module, args[0][:, :1], *args[1:]).median
        return _figures(cost, None) | {"tokens a second": speed}
    return _figures(cost, sum(_copied(engine_of(x).network._net, length) for x in parts.engines))


def _figures(cost: Any, copied: int | None) -> dict[str, Any]:
    return {"kernels": cost.kernels, "bytes": cost.activation_bytes, "bytes copied": copied}


def decoding(on_step: Progress) -> Result:
    rows = []
    for length in _LENGTHS:
        for route in ("pack", "stock", "ONNX"):
            on_step(f"{route}, {length} positions")
            row = {"route": route, "positions": length}
            row |= dict.fromkeys(["kernels", "bytes", "bytes copied", "tokens a second", "failure"])
            try:
                rows.append(row | _step(route, length))
            except Exception as error:
                rows.append(row | {"failure": summary(error).partition("\n")[0][:80]})
    ours = {row["positions"]: row for row in rows if row["route"] == "pack"}
    peers = [row for row in rows if row["route"] != "pack" and row["kernels"]]
    ratios = [(ours[row["positions"]]["kernels"] or float("inf")) / row["kernels"] for row in peers]
    targets = [Target("kernels, against the best peer", max(ratios, default=float("inf")), 1)]
    if DEVICE.type != "cuda":
        short, long = (ours[length]["bytes copied"] for length in _LENGTHS)
        growth = float("inf") if None in (short, long) else long - short
        targets.append(Target("growth of the bytes copied", growth, 0))
    return Result("Decoding", rows, targets)
