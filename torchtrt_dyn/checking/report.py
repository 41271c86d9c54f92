"""What `check` found, for people and for scripts."""

from dataclasses import asdict, dataclass, field
from typing import Any

from rich.console import Group
from rich.text import Text

from ..errors import Blocker
from . import display
from .comparison import Outcome, Verdict

_COLORS = {Verdict.AGREES: "green", Verdict.NOT_VERIFIED: "yellow"}


@dataclass(repr=False)
class Report:
    """Only `ok` and `str()` are public."""

    gpu: str | None  # None where values come from the CPU evaluation.
    plans: list[bytes] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    runs: list[tuple[dict[str, list[int] | int], Outcome]] = field(default_factory=list)

    @property
    def verdicts(self) -> set[Verdict]:
        return {outcome.verdict for _, outcome in self.runs}

    @property
    def ok(self) -> bool:
        """One engine, no blocker, and eager's answer at every size that was tried."""
        return len(self.plans) == 1 and not self.blockers and self.verdicts == {Verdict.AGREES}

    def __bool__(self) -> bool:
        return self.ok

    def __rich__(self) -> Group:
        runs = display.table("inputs", "against eager", "")
        for shapes, outcome in self.runs:
            inputs = "\n".join(f"{name} {shape}" for name, shape in shapes.items())
            verdict = Text(outcome.verdict.value, _COLORS.get(outcome.verdict, "red"))
            runs.add_row(inputs, verdict, outcome.detail)
        return Group(
            f"Values come from the engine, run on a GPU ({self.gpu})."
            if self.gpu
            else "Values come from the CPU evaluation of the built network; no GPU ran it.",
            f"Engines: {len(self.plans)}",
            f"Blockers: {len(self.blockers)}",
            *(f"{number:2}. {blocker}" for number, blocker in enumerate(self.blockers, 1)),
            runs if self.runs else "No size was run.",
            Text("Sound." if self.ok else "Not sound: see the findings above.", "bold"),
        )

    def __repr__(self) -> str:
        """The whole report, so that a failed `assert report.ok` in pytest shows it."""
        return display.as_text(self)

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "values_from": "GPU" if self.gpu else "CPU evaluation",
            "gpu": self.gpu,
            "engines": len(self.plans),
            "blockers": [
                {key: getattr(blocker, key) for key in ("kind", "problem", "source", "advice")}
                for blocker in self.blockers
            ],
            "runs": [{"inputs": shapes, **asdict(outcome)} for shapes, outcome in self.runs],
        }
