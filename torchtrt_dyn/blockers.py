"""What stands between a model and a right engine, and who is told of it."""

import logging
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal

from .errors import GuardWarning

_MOST_LISTED = 8


@dataclass(frozen=True)
class Blocker:
    """One thing that stands between a model and one engine that is right at every size."""

    kind: Literal[
        "export",
        "range",
        "guard",
        "size 1",
        "waived",
        "operator",
        "crash",
        "build",
        "rounding",
    ]
    problem: str
    source: str | None
    advice: str
    part: tuple[str, ...] = ()  # The operators of the smallest part that fails to build.
    _point: Any = field(default=None, repr=False, compare=False)  # A size that shows it.

    def __str__(self) -> str:
        return "\n    ".join(
            filter(None, [self.problem, *(self.part or [self.source]), self.advice])
        )


def warn(*blockers: Blocker) -> None:
    """One warning for all of them, if there are any."""
    if not (blockers := tuple(blocker for blocker in blockers if blocker.kind != "waived")):
        return
    lines = [str(blocker) for blocker in blockers[:_MOST_LISTED]]
    if unlisted := len(blockers[_MOST_LISTED:]):
        lines.append(f"There are {unlisted} more, which torchtrt_dyn.check lists.")
    warning = GuardWarning("\n".join(lines))
    # Torch-TensorRT sends warnings to `logging`, where with no handler they would vanish.
    log, handler = logging.getLogger("py.warnings"), logging.StreamHandler()
    if not logging.root.handlers and all(isinstance(h, logging.NullHandler) for h in log.handlers):
        log.addHandler(handler)
    try:
        # The message has the model's own source line. No frame near this one is the user's.
        warnings.warn(warning, stacklevel=1)
    finally:
        log.removeHandler(handler)
