"""What a part of the benchmark found: rows of figures, and targets that are met or missed."""

from dataclasses import dataclass, field
from typing import Any

from rich.console import Group
from rich.text import Text

from torchtrt_dyn.checking import display


@dataclass
class Target:
    name: str
    value: float
    at_most: float = float("inf")
    at_least: float = 0

    @property
    def is_met(self) -> bool:
        return self.at_least <= self.value <= self.at_most

    def as_row(self) -> dict[str, Any]:
        goal = f"at least {self.at_least}" if self.at_least else f"at most {self.at_most}"
        return {"target": self.name, "measured": self.value, "goal": goal, "met": self.is_met}


@dataclass
class Result:
    title: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    skipped: str | None = None

    def __rich__(self) -> Group:
        tables = [_table(rows) for rows in (self.rows, self._targets()) if rows]
        skipped = [f"Skipped: {self.skipped}"] if self.skipped else []
        return Group(Text(f"\n{self.title}", "bold"), *skipped, *tables)

    def as_json(self) -> dict[str, Any]:
        return {"rows": self.rows, "targets": self._targets(), "skipped": self.skipped}

    def _targets(self) -> list[dict[str, Any]]:
        return [target.as_row() for target in self.targets]


def _table(rows: list[dict[str, Any]]) -> Any:
    table = display.table(*rows[0])
    for row in rows:
        table.add_row(*map(cell, row.values()))
    return table


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "NO"
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)
