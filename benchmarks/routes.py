"""One model by each route to an engine: the pack's export, `torch.compile`, and ONNX."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

import torchtrt_dyn
from testbed.cost import measuring
from testbed.rows import DEVICE
from torchtrt_dyn.checking.engines import compiling
from torchtrt_dyn.errors import summary
from torchtrt_dyn.exporting.api import compile_program
from torchtrt_dyn.exporting.request import Request
from torchtrt_dyn.graph.input_sizes import profiles_of

from . import onnx_route
from .building import Progress
from .processes import in_own_processes
from .results import Result, Target

_SETTINGS = {"min_block_size": 1, "pass_through_build_failures": True}

# Route and peer, then the most that the route may take of the peer's kernels and memory.
_LIMITS = {
    ("ranges", "export"): (1.1, 1.5),
    ("no ranges", "export"): (1.25, 50),
    ("export", "ONNX"): (1, 1.05),
}


@dataclass
class Arrival:
    kernels: int | None = None
    bytes: int | None = None
    seconds: float | None = None
    failure: str | None = None


@contextmanager
def _arriving() -> Iterator[Arrival]:
    arrival, start = Arrival(), time.perf_counter()
    with measuring() as cost:
        try:
            yield arrival
        except Exception as error:
            arrival.failure = summary(error).partition("\n")[0][:120]
            return
    arrival.seconds = time.perf_counter() - start
    arrival.kernels, arrival.bytes = cost.kernels, cost.activation_bytes


def tensors(model: Any, end: str) -> list[torch.Tensor]:
    """The model's inputs at the "min", "opt" or "max" of its first profile."""
    generator, found = torch.Generator().manual_seed(0), []
    for spec in model.inputs():
        x = torch.empty([getattr(span, end) for span in profiles_of(spec)[0]])
        x.uniform_(*spec.tensor_domain, generator=generator)
        found.append(x.to(DEVICE, spec.dtype.to(torch.dtype, use_default=True)))
    return found


def _require_one(compilation: Any) -> None:
    if len(compilation.engines) != 1 or compilation.left_to_pytorch:
        raise RuntimeError(f"{len(compilation.engines)} engines, and {compilation.left_to_pytorch}")


def by_export(model: Any, eager: torch.nn.Module) -> Arrival:
    with _arriving() as arrival, compiling(DEVICE) as compilation:
        program = model.export(eager)
        compile_program(program, *program.example_inputs, **_SETTINGS, **model.settings)
        _require_one(compilation)
    return arrival


def compiled(model: Any, eager: torch.nn.Module, has_ranges: bool, **options: Any) -> Any:
    """After its first call, at the opt size. PyTorch takes a length of 1 there to be static."""
    torch.compiler.reset()
    inputs = tensors(model, "opt")
    for x, spec in zip(inputs, model.inputs(), strict=True):
        for axis, (low, opt, high) in enumerate(profiles_of(spec)[0]):
            if low < high and opt > 1 and has_ranges:
                torch._dynamo.mark_dynamic(x, axis, min=low, max=high)
            elif low < high:
                torch._dynamo.maybe_mark_dynamic(x, axis)
    module = torch.compile(eager, backend="tensorrt", options=_SETTINGS | model.settings | options)
    with torch.no_grad():
        module(*inputs)
    return module


def by_compile(model: Any, eager: torch.nn.Module, has_ranges: bool) -> Arrival:
    with _arriving() as arrival, compiling(DEVICE):
        compiled(model, eager, has_ranges, freeze_weights=True)
    return arrival


def parsed_onnx(model: Any, eager: torch.nn.Module) -> onnx_route.Parsed:
    request = Request(eager, model.inputs(), None, model.equal, model.multiple_of)
    with torchtrt_dyn.disabled():
        return onnx_route.export(eager, request)


def by_onnx(model: Any, eager: torch.nn.Module) -> Arrival:
    with _arriving() as arrival:
        parsed = parsed_onnx(model, eager)
        onnx_route.build(parsed, model.inputs())
    for end in () if arrival.failure else ("min", "max"):
        inputs = tensors(model, end)
        try:
            is_wrong = parsed.differs(inputs, eager(*inputs))
        except RuntimeError:
            return Arrival(failure=f"refuses the {end} size")
        if is_wrong:
            return Arrival(failure=f"wrong at the {end} size")
    return arrival


_ROUTES: dict[str, Callable[..., Arrival]] = {
    "export": by_export,
    "ONNX": by_onnx,
    "ranges": lambda *args: by_compile(*args, has_ranges=True),
    "no ranges": lambda *args: by_compile(*args, has_ranges=False),
}


def row_of(name: str) -> dict[str, Any]:
    from . import zoo

    model = next(model for model in zoo.MODELS if model.name == name)
    eager, row = model.load(), {"name": name}
    for route, take in _ROUTES.items():
        row |= {f"{route} {figure}": value for figure, value in vars(take(model, eager)).items()}
    return row


def routes(on_step: Progress, pattern: str = "") -> Result:
    from . import zoo  # Only some parts need the model libraries.

    names = [model.name for model in zoo.matching(pattern)]
    rows = list(in_own_processes(row_of, names, on_step))
    return Result("Routes", rows, list(targets(rows)))


def targets(rows: list[dict[str, Any]]) -> Iterator[Target]:
    for route in ("export", "ranges", "no ranges"):
        yield Target(f"{route}: failures", sum(bool(row[f"{route} failure"]) for row in rows), 0)
    for (route, peer), limits in _LIMITS.items():
        both = [row for row in rows if row[f"{route} kernels"] and row[f"{peer} kernels"]]
        for figure, limit in zip(("kernels", "bytes"), limits, strict=True):
            ratios = (max(r[f"{route} {figure}"], 1) / max(r[f"{peer} {figure}"], 1) for r in both)
            name = f"{route} against {peer}: {figure}, worst of {len(both)}"
            yield Target(name, max(ratios, default=float("inf")), limit)
    timed = [row for row in rows if row["export seconds"] and row["ONNX seconds"]]
    ours, theirs = (sum(row[f"{route} seconds"] for row in timed) for route in ("export", "ONNX"))
    yield Target(f"export against ONNX: time, sum of {len(timed)}", ours / (theirs or 1e-9), 0.8)
