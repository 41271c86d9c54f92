"""The exception and warning types."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal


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
        "write",
    ]
    problem: str
    source: str | None
    advice: str
    _point: Any = field(default=None, repr=False, compare=False)  # A size that shows it.

    def __str__(self) -> str:
        return "\n    ".join(filter(None, [self.problem, self.source, self.advice]))


class GuardWarning(UserWarning):
    """At some size that was asked for, the engine may not give eager PyTorch's answer."""


_MOST_LISTED = 8

_collected: ContextVar[list[Blocker] | None] = ContextVar("collected", default=None)


@contextmanager
def collecting_blockers() -> Iterator[list[Blocker]]:
    """Inside, blockers go into the list and cause no warning."""
    blockers: list[Blocker] = []
    token = _collected.set(blockers)
    try:
        yield blockers
    finally:
        _collected.reset(token)


def warn(*blockers: Blocker) -> None:
    """One warning for all of them, if there are any."""
    if (collected := _collected.get()) is not None:
        collected += blockers
        return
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


class ConversionError(RuntimeError):
    """An operator could not be converted. The message has its sizes and its source line."""


class EngineError(RuntimeError):
    """TensorRT would refuse to build this network, or to run it on these inputs."""


class NotVerifiedError(RuntimeError):
    """The CPU evaluation lacks something that the network uses, so it has no answer."""


class UsageError(ValueError):
    """The pack was given something that it cannot work with."""


def summary(error: BaseException) -> str:
    # The FX interpreter appends the whole graph's context after a blank line.
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10) * 2)[0]}"
