"""Telling the user which step a long job is at."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

OnStep = Callable[[str], object]

# It is given each step, and whether that is only a detail of the last one.
_SHOW: ContextVar[Callable[[str, bool], object] | None] = ContextVar("show", default=None)


def console(stderr: bool = False) -> Console:
    # Names and source lines are full of brackets and colons, which must stay text.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def step(text: str, is_detail: bool = False) -> None:
    if show := _SHOW.get():
        show(text, is_detail)


@contextmanager
def showing_with(show: Callable[[str, bool], object]) -> Iterator[None]:
    token = _SHOW.set(show)
    try:
        yield
    finally:
        _SHOW.reset(token)


@contextmanager
def showing(also_in_a_log: bool = False) -> Iterator[None]:
    """Show each step on stderr, with a running clock in a terminal. An outer block stays."""
    errors = console(stderr=True)
    if _SHOW.get() or not (errors.is_terminal or also_in_a_log):
        yield
    elif not errors.is_terminal:
        with showing_with(lambda text, is_detail: None if is_detail else errors.print(text)):
            yield
    else:
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False)
        with Progress(*columns, TimeElapsedColumn(), console=errors, transient=True) as bar:
            task = bar.add_task("Starting")
            with showing_with(lambda text, _: bar.update(task, description=text)):
                yield
