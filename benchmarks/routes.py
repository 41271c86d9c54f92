"""One model by each route to an engine: the pack's export, `torch.compile`, stock, and ONNX."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch

import torchtrt_dyn
from testbed.cost import measuring
from testbed.engines import compiling
from testbed.rows import DEVICE
from torchtrt_dyn._compat import torch_tensorrt
from torchtrt_dyn.capture.comparison import Verdict, compare
from torchtrt_dyn.capture.request import Request
from torchtrt_dyn.compiler.driver import compile_program
from torchtrt_dyn.errors import summary
from torchtrt_dyn.shapes.input_sizes import profiles_of

from . import onnx_route
from .building import Progress
from .processes import end_after, in_own_processes
from .results import Result, Target

_MOST_SECONDS_FOR_A_PEER = 150
_SETTINGS = {"min_block_size": 1, "pass_through_build_failures": True}

# Route and peer, then the most that the route may take of the peer's kernels and memory.
_LIMITS = {
    ("ranges", "export"): (1.1, 1.5),
    ("no ranges", "export"): (1.25, 50),
    ("export", "ONNX"): (1, 1.05),
}
# Peer and figure, then the most that export may take of the peer's sum.
_SUMS = {("ONNX", "kernels"): 0.9, ("ONNX", "seconds"): 0.8, ("stock", "seconds"): 1}


@dataclass
class Arrival:
    kernels: int | None = None
    bytes: int | None = None
    seconds: float | None = None
    engines: int | None = None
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
    arrival.engines = len(cost.builds)


def _require_one(compilation: Any) -> None:
    if len(compilation.engines) != 1 or compilation.left_to_pytorch:
        raise RuntimeError(f"{len(compilation.engines)} engines, and {compilation.left_to_pytorch}")


def by_export(model: Any, eager: torch.nn.Module) -> Arrival:
    with _arriving() as arrival, compiling(DEVICE) as compilation:
        program = model.export(eager)
        compile_program(program, *program.example_inputs, _SETTINGS | model.settings)
        _require_one(compilation)
    return arrival


def by_stock(model: Any, eager: torch.nn.Module) -> Arrival:
    """With its own export. It is only timed here: the part `models` judges its answers."""
    end_after(_MOST_SECONDS_FOR_A_PEER)
    with torchtrt_dyn.disabled(), _arriving() as arrival, compiling(DEVICE) as compilation:
        inputs = model.inputs()
        program = torch_tensorrt.dynamo.trace(eager, inputs, device=DEVICE)
        torch_tensorrt.dynamo.compile(program, inputs, **_SETTINGS, **model.settings)
        _require_one(compilation)
    return arrival


def compiled(model: Any, eager: torch.nn.Module, has_ranges: bool, **options: Any) -> Any:
    """After its first call, at the opt size. PyTorch takes a length of 1 there to be static."""
    torch.compiler.reset()
    inputs = model.tensors("opt")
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
    # transformers sets itself up in a model's first call, in a way that would break the graph.
    expected = eager(*model.tensors("opt"))
    with _arriving() as arrival, compiling(DEVICE) as compilation:
        module = compiled(model, eager, has_ranges, freeze_weights=True)
        with torch.no_grad():
            outcome = compare(module(*model.tensors("opt")), expected, 1e-2)
        if outcome.verdict is not Verdict.AGREES:
            raise RuntimeError(outcome.detail)
        if len(compilation.engines) == 1:
            _require_one(compilation)
    return arrival


def parsed_onnx(model: Any, eager: torch.nn.Module) -> onnx_route.Parsed:
    request = Request(eager, model.inputs(), None, equal=model.equal, multiple_of=model.multiple_of)
    with torchtrt_dyn.disabled(), redirect_stderr(io.StringIO()):
        return onnx_route.export(eager, request)


def by_onnx(model: Any, eager: torch.nn.Module) -> Arrival:
    end_after(_MOST_SECONDS_FOR_A_PEER)
    with _arriving() as arrival:
        parsed = parsed_onnx(model, eager)
        onnx_route.build(parsed, model.inputs())
    for end in () if arrival.failure else ("min", "max"):
        inputs = model.tensors(end)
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
    "stock": by_stock,
    "ranges": lambda *args: by_compile(*args, has_ranges=True),
    "no ranges": lambda *args: by_compile(*args, has_ranges=False),
}


def _arrival(name: str, route: str) -> Arrival:
    from testbed import zoo

    model = zoo.named(name)
    return _ROUTES[route](model, model.load())


def routes(on_step: Progress, pattern: str = "") -> Result:
    from testbed import zoo  # Only some parts need the model libraries.

    # What a route loads at its first use is not counted.
    first = zoo.Model("first", lambda: torch.nn.Linear(2, 2), ((1, 2, 3), 2))
    for take in _ROUTES.values():
        take(first, first.load())
    rows = {model.name: {"name": model.name} for model in zoo.matching(pattern)}
    arrivals = in_own_processes(_arrival, list(product(rows, _ROUTES)), on_step)
    for (name, route), arrival in arrivals.items():
        figures = vars(arrival or Arrival(failure="crashes, or does not finish"))
        rows[name] |= {f"{route} {figure}": value for figure, value in figures.items()}
    return Result("Routes", list(rows.values()), list(targets(list(rows.values()))))


def targets(rows: list[dict[str, Any]]) -> Iterator[Target]:
    for route in ("export", "ranges", "no ranges"):
        yield Target(f"{route}: failures", sum(bool(row[f"{route} failure"]) for row in rows), 0)
    yield Target(
        "torch.compile: several engines", sum((row["ranges engines"] or 0) > 1 for row in rows), 0
    )
    for (route, peer), limits in _LIMITS.items():
        both = [row for row in rows if row[f"{route} engines"] == row[f"{peer} engines"] == 1]
        for figure, limit in zip(("kernels", "bytes"), limits, strict=True):
            ratios = (max(r[f"{route} {figure}"], 1) / max(r[f"{peer} {figure}"], 1) for r in both)
            name = f"{route} against {peer}: {figure}, worst of {len(both)}"
            yield Target(name, max(ratios, default=float("inf")), limit)
    for (peer, figure), limit in _SUMS.items():
        both = [row for row in rows if row["export engines"] == row[f"{peer} engines"] == 1]
        ours, theirs = (sum(r[f"{route} {figure}"] for r in both) for route in ("export", peer))
        name = f"export against {peer}: {figure}, sum of {len(both)}"
        yield Target(name, ours / (theirs or 1e-9), limit)
