"""What needs no GPU: kernels, memory, layers, and the time to convert and to build."""

import tracemalloc
from collections.abc import Callable, Iterable
from itertools import product
from statistics import geometric_mean

import torch
import torch.nn.functional as F

from testbed.acceptance import ACCEPTANCE
from testbed.cost import Cost, measuring
from testbed.foldable import FOLDABLE
from testbed.rows import Case, case, compiled

from .attempts import ONE_ENGINE, Attempt, Pair, attempt, attempt_case, side
from .processes import in_own_processes
from .results import Result, Target

Progress = Callable[[str], None]

_REPEATS = 3


def cases(on_step: Progress) -> Result:
    pairs = {}
    for row in ACCEPTANCE:
        on_step(row.name)
        pairs[row.name] = attempt_case(row)
    result = against_stock("Cases", pairs)

    core = [
        row
        for row in ACCEPTANCE
        if row.name.startswith(("tile/", "shuffle/", "pad/")) and pairs[row.name].is_comparable
    ]
    timings = []
    for row in core:
        on_step(f"Timing {row.name}")
        timings.append([(_cost(row, is_stock=True), _cost(row)) for _ in range(_REPEATS)])
    for figure, limit in {"layers": 0.45, "build_seconds": 1.1}.items():
        best = ([_least(costs, figure) for costs in zip(*runs, strict=True)] for runs in timings)
        ratio = geometric_mean(pack / stock for stock, pack in best)
        name = f"{figure.replace('_seconds', ' time')} against stock, {len(core)} core cases"
        result.targets.append(Target(name, ratio, limit))
    return result


def models(on_step: Progress, pattern: str = "") -> Result:
    from testbed import zoo  # Only some parts need the model libraries.

    names = [model.name for model in zoo.matching(pattern)]
    found = in_own_processes(_attempt_model, list(product(names, Pair._fields)), on_step)
    died = Attempt("crashes, or does not finish", 0, Cost())
    pairs = {name: Pair(*(found[name, who] or died for who in Pair._fields)) for name in names}
    return against_stock("Models", pairs)


def _attempt_model(name: str, who: str) -> Attempt:
    from testbed import zoo

    model = zoo.named(name)
    eager = model.load()
    return attempt(model.export(eager), eager, who == "stock", **model.settings)


def against_stock(title: str, pairs: dict[str, Pair]) -> Result:
    rows = [
        {"name": name, "guards": pair.pack.guards}
        | _columns("stock", pair.stock)
        | _columns("pack", pair.pack)
        for name, pair in pairs.items()
    ]
    both = [(pair.stock.cost, pair.pack.cost) for pair in pairs.values() if pair.is_comparable]
    counts = {
        "not one right engine": sum(pair.pack.verdict != ONE_ENGINE for pair in pairs.values()),
        "more kernels than stock": sum(pack.kernels > stock.kernels for stock, pack in both),
        "over 1.05 x the memory of stock": sum(
            p.activation_bytes > 1.05 * s.activation_bytes for s, p in both
        ),
    }
    return Result(title, rows, [Target(name, count, 0) for name, count in counts.items()])


def _columns(who: str, found: Attempt) -> dict[str, object]:
    figures = {"layers": "layers", "kernels": "kernels", "bytes": "activation_bytes"}
    is_built = found.verdict == ONE_ENGINE
    costs = {
        name: getattr(found.cost, field) if is_built else None for name, field in figures.items()
    }
    return {f"{who} {name}": value for name, value in ({"result": found.verdict} | costs).items()}


def folding(on_step: Progress) -> Result:
    rows = []
    for fold in FOLDABLE:
        on_step(fold.name)
        stock, pack = attempt_case(fold.padded)
        rows.append(
            {
                "name": fold.name,
                "stock result": stock.verdict,
                "stock kernels": stock.cost.kernels if stock.verdict == ONE_ENGINE else None,
                "pack result": pack.verdict,
                "pack kernels": pack.cost.kernels,
                "with no pad": _cost(fold.bare, reads_log=True).kernels,
            }
        )
    misses = sum(
        row["pack result"] != ONE_ENGINE or row["pack kernels"] != row["with no pad"]
        for row in rows
    )
    return Result("Foldable pads", rows, [Target("other kernels than with no pad", misses, 0)])


_STEPS = [
    lambda x: F.pad(x, (1, 2, 2, 1), "reflect"),
    lambda x: F.pixel_shuffle(x, 2),
    lambda x: x.roll(1, -1),
    lambda x: F.pixel_unshuffle(x, 2),
    lambda x: torch.ops.aten.slice(x, 2, 2, -1),
    lambda x: torch.ops.aten.slice(x, 3, 1, -2),
]


def growth(on_step: Progress) -> Result:
    rows = []
    for count in (30, 90, 300):
        on_step(f"A chain of {count} operators")
        row = _chain(count)
        seconds = _least((_cost(row) for _ in range(_REPEATS)), "conversion_seconds")
        tracemalloc.start()
        memory = _cost(row).conversion_bytes
        tracemalloc.stop()
        rows.append({"operators": count, "conversion seconds": seconds, "conversion bytes": memory})
    first, last = rows[0], rows[-1]
    # Linear growth is 1, and quadratic growth would be 10.
    targets = [
        Target(f"{figure} per operator, 300 against 30", last[figure] / first[figure] / 10, 1.5)
        for figure in ("conversion seconds", "conversion bytes")
    ]
    return Result("Growth", rows, targets)


def _chain(count: int) -> Case:
    def fn(x: torch.Tensor) -> torch.Tensor:
        for i in range(count):
            x = _STEPS[i % len(_STEPS)](x)
        return x

    return case("chain", fn, "b,4,h,w")


def _cost(row: Case, is_stock: bool = False, reads_log: bool = False) -> Cost:
    with side(is_stock), measuring(reads_log) as cost, compiled(row):
        return cost


def _least(costs: Iterable[Cost], figure: str) -> float:
    return min(getattr(cost, figure) for cost in costs)
