"""Reports and progress, for people and for scripts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from .check import Report
from .comparison import Verdict

_COLORS = {Verdict.AGREES: "green", Verdict.INVALID: "dim", Verdict.NOT_VERIFIED: "yellow"}


def console(stderr: bool = False) -> Console:
    # Names and source lines are full of brackets and colons, which must stay text.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(*headers: str) -> Table:
    return Table(*(Column(header, overflow="fold") for header in headers), box=None)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Show each step on stderr: with a running clock in a terminal, as a line in a log."""
    errors = console(stderr=True)
    if not errors.is_terminal:
        yield errors.print
        return
    columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=errors, transient=True) as bar:
        task = bar.add_task("Starting")
        yield lambda step: bar.update(task, description=step)


def origin_of_values(report: Report) -> str:
    if report.gpu:
        return f"Values come from the engine, run on a GPU ({report.gpu})."
    return "Values come from the CPU evaluation of the built network; no GPU ran it."


def show(report: Report) -> None:
    out = console()
    if report.error:
        out.print(f"Compiling failed. {report.error}", style="red", soft_wrap=True)
        return
    out.print(f"Engines: {len(report.plans)}")
    out.print(f"Operators left to PyTorch: {len(report.left_to_pytorch)}")
    for fallback in report.left_to_pytorch:
        out.print(f"  {fallback.operator}: {fallback.reason}", soft_wrap=True)
        if fallback.source:
            out.print(f"    {fallback.source}", soft_wrap=True)
    runs = table("inputs", "against eager", "")
    for shapes, outcome in report.runs:
        inputs = "\n".join(f"{name} {shape}" for name, shape in shapes.items())
        verdict = Text(outcome.verdict.value, _COLORS.get(outcome.verdict, "red"))
        runs.add_row(inputs, verdict, outcome.detail)
    out.print(runs)


def as_json(report: Report) -> dict[str, Any]:
    return {
        "ok": report.ok,
        "values_from": "GPU" if report.gpu else "CPU evaluation",
        "gpu": report.gpu,
        "error": report.error,
        "engines": len(report.plans),
        "left_to_pytorch": [asdict(fallback) for fallback in report.left_to_pytorch],
        "runs": [{"inputs": shapes, **asdict(outcome)} for shapes, outcome in report.runs],
    }
