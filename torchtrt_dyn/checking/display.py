"""Tables and progress in a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table


def console(stderr: bool = False) -> Console:
    # Names and source lines are full of brackets and colons, which must stay text.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(*headers: str) -> Table:
    return Table(*(Column(header, overflow="fold", no_wrap=False) for header in headers), box=None)


@contextmanager
def progress(only_in_a_terminal: bool = False) -> Iterator[Callable[[str], None]]:
    """Show each step on stderr: with a running clock in a terminal, as a line in a log."""
    errors = console(stderr=True)
    if not errors.is_terminal:
        yield (lambda step: None) if only_in_a_terminal else errors.print
        return
    columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=errors, transient=True) as bar:
        task = bar.add_task("Starting")
        yield lambda step: bar.update(task, description=step)


def show(renderable: Any) -> None:
    """Long lines are left to the terminal, so that a path stays whole."""
    console().print(renderable, soft_wrap=True)


def as_text(renderable: Any) -> str:
    out = Console(markup=False, emoji=False, highlight=False, color_system=None, width=100)
    with out.capture() as captured:
        out.print(renderable, soft_wrap=True)
    return captured.get().rstrip()
