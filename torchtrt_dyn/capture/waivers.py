"""Guards that the user declares to be short cuts to the same answer."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from ..errors import UsageError
from ..shapes.guards.metadata import TraceMetadata
from ..shapes.guards.origins import Guard, Origin


@dataclass(frozen=True)
class Waiver:
    file: PurePosixPath
    line: int

    @classmethod
    def parse(cls, text: object) -> "Waiver":
        file, _, line = str(text).replace("\\", "/").rpartition(":")
        if not (file.strip() and line.strip().isdecimal()):
            raise UsageError(f"waive needs a file and a line, like 'model.py:12', not {text!r}.")
        return cls(PurePosixPath(file.strip()), int(line))

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def covers(self, guard: Guard) -> bool:
        place = _place(guard)
        ending = place and place.file.parts[-len(self.file.parts) :]
        return place is not None and (ending, place.line) == (self.file.parts, self.line)


def _place(guard: Guard) -> Waiver | None:
    """Where eager raises, there is no answer to take a short cut to."""
    if guard.frame is None or guard.origin in (Origin.PRECONDITION, Origin.LAYOUT):
        return None
    return Waiver.parse(f"{guard.frame.filename}:{guard.frame.lineno}")


def mark_waived(metadata: TraceMetadata, waivers: Iterable[Waiver]) -> None:
    for key, guard in metadata.guards.items():
        if any(waiver.covers(guard) for waiver in waivers):
            metadata.guards[key] = replace(guard, is_waived=True)


def refuse_idle(metadata: TraceMetadata, waivers: Iterable[Waiver]) -> None:
    guards = metadata.guards.values()
    for waiver in waivers:
        if not any(map(waiver.covers, guards)):
            places = (_place(guard) for guard in guards if guard.origin is Origin.BRANCH)
            known = ", ".join(sorted({f"{p.file.name}:{p.line}" for p in places if p})) or "no line"
            raise UsageError(
                f"waive names {str(waiver)!r}, where the model has no guard. "
                f"It branches on a size at {known}."
            )
