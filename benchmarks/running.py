"""How fast real engines run, beside eager PyTorch, Inductor and stock. It needs a GPU."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from statistics import quantiles
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.export import ExportedProgram

import torchtrt_dyn
from testbed.acceptance import ACCEPTANCE
from testbed.rows import DEVICE, Function, export, ranged
from torchtrt_dyn._compat import torch_tensorrt

from . import onnx_route, routes
from .attempts import ONE_ENGINE, attempt_both, side
from .building import Progress
from .results import Result, Target

# A name, the model, its export, its inputs, and whether it is a library's.
Subject = tuple[str, Any, Callable[[], ExportedProgram], list[Any], bool]

_WARM_UP, _BATCHES, _CALLS = 20, 21, 20
_NO_GPU = "there is no GPU to run engines on"

_LARGE = {
    "tile": lambda x: x.tile(1, 1, 1, 2),
    "pixel_shuffle": lambda x: F.pixel_shuffle(x, 2),
    "pixel_unshuffle": lambda x: F.pixel_unshuffle(x, 2),
} | {
    f"{mode} pad": lambda x, mode=mode: F.pad(x, (3, 5, 2, 2), mode)
    for mode in ("constant", "reflect", "replicate", "circular")
}
_LARGE_AXES = (1, 8, 8), 64, (64, 512, 512), (64, 512, 512)


class Timing(NamedTuple):
    """The quartiles of one call's milliseconds."""

    low: float
    median: float
    high: float

    def columns(self, name: str) -> dict[str, float]:
        return {f"{name} ms": self.median, f"{name} spread": (self.high - self.low) / self.median}


@torch.no_grad()
def timed(module: Callable[..., Any], *inputs: torch.Tensor) -> Timing:
    for _ in range(_WARM_UP):
        module(*inputs)
    samples = []
    for _ in range(_BATCHES):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(_CALLS):
            module(*inputs)
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) / _CALLS)
    return Timing(*quantiles(samples))


def bandwidth(on_step: Progress) -> Result:
    if DEVICE.type != "cuda":
        return Result("Bandwidth", skipped=_NO_GPU)
    rows = []
    for name, fn in _LARGE.items():
        on_step(name)
        program = torchtrt_dyn.export(Function(fn), [ranged(*_LARGE_AXES)])
        x = torch.randn(8, 64, 512, 512, device=DEVICE)
        engine = _engine(program, [x])
        torch.testing.assert_close(engine(x), fn(x), rtol=0, atol=0)
        # A copy that reads and writes as many bytes in all.
        source = torch.empty((x.numel() + fn(x).numel()) // 2, device=DEVICE)
        copy, pack = timed(torch.empty_like(source).copy_, source), timed(engine, x)
        share = {"share of a copy": copy.median / pack.median}
        rows.append({"name": name} | copy.columns("copy") | pack.columns("pack") | share)
    least = min(row["share of a copy"] for row in rows)
    return Result("Bandwidth", rows, [Target("least share of a copy", least, at_least=0.9)])


def latency(on_step: Progress, pattern: str = "") -> Result:
    return _latency(on_step, chain(_cases(pattern), _models(pattern)))


def latency_of_cases(on_step: Progress, pattern: str) -> Result:
    """It needs no model library."""
    return _latency(on_step, _cases(pattern))


def _latency(on_step: Progress, subjects: Iterator[Subject]) -> Result:
    if DEVICE.type != "cuda":
        return Result("Latency", skipped=_NO_GPU)
    rows, slower, gains, overheads = [], 0, [], []
    for name, eager, exporter, inputs, is_model in subjects:
        on_step(name)
        stock, pack = (one.verdict for one in attempt_both(exporter, eager))
        if pack != ONE_ENGINE:
            raise RuntimeError(f"{name}: the pack's engine {pack}")
        torch.compiler.reset()
        modules = {
            "eager": eager,
            "Inductor": torch.compile(eager, dynamic=True),
            "static": _engine(torch.export.export(eager, tuple(inputs)), inputs),
            "pack": _engine(exporter(), inputs),
        }
        if stock in (ONE_ENGINE, "splits"):
            modules["stock"] = _engine(exporter(), inputs, is_stock=True)
        times = {who: timed(module, *inputs) for who, module in modules.items()}
        row = {"name": name, "stock result": stock, "stock ms": None, "stock spread": None}
        rows.append(row | {k: v for who, t in times.items() for k, v in t.columns(who).items()})
        # A difference counts when the quartiles do not overlap.
        slower += "stock" in times and times["pack"].low > times["stock"].high
        if is_model:
            overheads.append(times["pack"].median / times["static"].median)
        if is_model and stock == "splits":
            gains.append(times["stock"].median / times["pack"].median)
    targets = [
        Target("slower than stock", slower, 0),
        Target("dynamic against static, worst model", max(overheads, default=0), 1.05),
    ]
    if gains:
        targets.append(Target("least gain on a model that stock splits", min(gains), at_least=1.5))
    return Result("Latency", rows, targets)


def rivals(on_step: Progress, pattern: str = "") -> Result:
    """`torch.compile` with the pack and with stock, and the pack's export beside the ONNX route."""
    if DEVICE.type != "cuda":
        return Result("Rivals", skipped=_NO_GPU)
    from testbed import zoo

    rows = []
    for model in zoo.matching(pattern):
        on_step(model.name)
        eager, inputs = model.load(), model.tensors("opt")
        row: dict[str, Any] = {"name": model.name}
        for who, make in _RIVALS.items():
            try:
                with side(who == "stock compile"):
                    row[f"{who} ms"] = timed(make(model, eager, inputs), *inputs).median
            except Exception:
                if who.startswith("pack"):
                    raise
                row[f"{who} ms"] = None
        rows.append(row)

    def least_gain(ours: str, peer: str) -> float:
        gains = (row[f"{peer} ms"] / row[f"{ours} ms"] for row in rows if row[f"{peer} ms"])
        return min(gains, default=0)

    gain = least_gain("pack compile", "stock compile")
    targets = [
        Target("least gain on stock under torch.compile", gain, at_least=1.3),
        Target("least gain on the ONNX route", least_gain("pack export", "ONNX"), at_least=1),
    ]
    return Result("Rivals", rows, targets)


def _from_onnx(model: Any, eager: Any, inputs: Any) -> Any:
    """In Torch-TensorRT's runtime, so that only the engines differ."""
    parsed = routes.parsed_onnx(model, eager)
    net, plan = parsed.network, onnx_route.build(parsed, model.inputs())
    return torch_tensorrt.runtime.TorchTensorRTModule(
        serialized_engine=plan,
        input_binding_names=[net.get_input(i).name for i in range(net.num_inputs)],
        output_binding_names=[net.get_output(i).name for i in range(net.num_outputs)],
    )


_RIVALS: dict[str, Callable[..., Any]] = {
    "pack compile": lambda model, eager, _: routes.compiled(
        model, eager, True, freeze_weights=True
    ),
    "stock compile": lambda model, eager, _: routes.compiled(model, eager, True),
    "pack export": lambda model, eager, xs: _engine(model.export(eager), xs, **model.settings),
    "ONNX": _from_onnx,
}


def _cases(pattern: str) -> Iterator[Subject]:
    for row in [row for row in ACCEPTANCE if re.search(pattern, row.name)]:
        yield row.name, Function(row.fn), lambda row=row: export(row), row.tensors(), False


def _models(pattern: str) -> Iterator[Subject]:
    from testbed import zoo

    for model in [model for model in zoo.matching(pattern) if not model.settings]:
        eager, inputs = model.load(), model.tensors("opt")
        yield model.name, eager, lambda m=model, e=eager: m.export(e), inputs, True


def _engine(
    program: ExportedProgram, inputs: list[Any], is_stock: bool = False, **settings: Any
) -> Any:
    with side(is_stock):
        return torch_tensorrt.dynamo.compile(program, inputs=inputs, min_block_size=1, **settings)
