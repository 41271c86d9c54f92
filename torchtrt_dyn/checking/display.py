"""Tables in a terminal."""

from typing import Any

from rich.console import Console
from rich.table import Column, Table

from ..progress import console


def table(*headers: str) -> Table:
    return Table(*(Column(header, overflow="fold", no_wrap=False) for header in headers), box=None)


def show(renderable: Any) -> None:
    """Long lines are left to the terminal, so that a path stays whole."""
    console().print(renderable, soft_wrap=True)


def as_text(renderable: Any) -> str:
    out = Console(markup=False, emoji=False, highlight=False, color_system=None, width=100)
    with out.capture() as captured:
        out.print(renderable, soft_wrap=True)
    return captured.get().rstrip()
