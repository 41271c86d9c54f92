"""The builder's own progress, and a way for Ctrl-C to end it."""

import time
from collections.abc import Callable
from typing import Any

from .. import progress, signals
from .._compat import trt

_SECONDS_BETWEEN_STEPS = 0.1


class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, int] = {}
        self._shown = 0.0

    def phase_start(self, phase: str, parent: str | None, count: int) -> None:
        self._counts[phase] = count
        self._show(phase, 0)

    def step_complete(self, phase: str, number: int) -> bool:
        if time.monotonic() - self._shown > _SECONDS_BETWEEN_STEPS:
            self._show(phase, number + 1)
        return not signals.HAVE_COME

    def phase_finish(self, phase: str) -> None:
        pass

    def _show(self, phase: str, done: int) -> None:
        self._shown = time.monotonic()
        progress.step(f"TensorRT: {phase}, {done} of {self._counts.get(phase, done)}", True)


def with_a_monitor(stock: Callable[..., Any], interpreter: Any, *args: Any, **kwargs: Any) -> Any:
    config = stock(interpreter, *args, **kwargs)
    if config.progress_monitor is None:
        config.progress_monitor = interpreter.torchtrt_dyn_monitor = Monitor()
    return config
