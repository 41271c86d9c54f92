"""Finding the line of a model at which it does something that its graph does not."""

import sys
from collections.abc import Callable, Sequence
from traceback import FrameSummary
from types import FrameType
from typing import Any

import torch

from .._compat import pytree
from ..errors import UsageError
from ..graph import frames
from ..graph.nodes import source_line
from ..intercepting import Args, Func, Intercepting, Kwargs
from .calls import Call
from .eager import Eager, SeededCall, generator_states
from .runners import GraphRunner, running
from .snapshot import Change


def lost_write(eager: Eager, change: Change, history: Sequence[SeededCall]) -> UsageError:
    def has_changed() -> bool:
        return any(other.key == change.key for other in change.holder.changes())

    eager.restart()
    line = _first_line_after_which(lambda: eager.replay(history), has_changed)
    place = f" at {line}" if line else "."
    return UsageError(
        f"An engine cannot keep the model's write to self.{change.path}{place}\n"
        "It keeps only a tensor that exists before the first call, and keeps its shape."
    )


def lost_randomness(eager: Eager, history: Sequence[SeededCall]) -> UsageError | None:
    *earlier, (call, seed) = history
    eager.replay(earlier)
    with running(eager.device, seed):
        before = generator_states(), torch.initial_seed()
        line = _first_line_after_which(
            lambda: eager.forward(call.copied_to(eager.device)),
            lambda: (generator_states(), torch.initial_seed()) != before,
        )
    if line is None:
        return None
    return UsageError(
        f"An engine cannot seed a generator, or draw from Python's or NumPy's, as at {line}\n"
        "Draw with torch.rand or its like, or pass the numbers as an input."
    )


def line_of_the_first_difference(
    eager: Eager, graph: GraphRunner, history: Sequence[SeededCall]
) -> str | None:
    """That of the first tensor that eager computes and the graph does not, or else the reverse."""
    *earlier, last = history
    noting, ours = _Noting(), dict[object, str | None]()

    def noted(call: Call) -> list[Any]:
        with noting:
            return eager.forward(call)

    eager.replay(earlier)
    eager.results_of(noted, *last)
    eager.restart()
    for call in earlier if eager.state else ():
        eager.results_of(graph, *call)
    graph.on_result = lambda node, result: _note(ours, result, lambda: source_line(node))
    eager.results_of(graph, *last)
    sides = (noting.lines, ours), (ours, noting.lines)
    unmatched = (line for own, other in sides for key, line in own.items() if key not in other)
    return next(filter(None, unmatched), None)


class _Found(BaseException):
    """No `except Exception` of the model's stops it."""


def _first_line_after_which(
    run: Callable[[], object], has_happened: Callable[[], bool]
) -> str | None:
    lines: list[FrameSummary] = []

    def on_event(frame: FrameType, event: str, _: object) -> Any:
        if not frames.is_the_models(frame.f_code.co_filename):
            return None
        if lines and has_happened():
            raise _Found
        at = frame.f_back if event == "return" else frame
        while at and not frames.is_the_models(at.f_code.co_filename):
            at = at.f_back
        if at and event != "call":
            lines[:] = [FrameSummary(at.f_code.co_filename, at.f_lineno, "", lookup_line=False)]
        return on_event

    previous = sys.gettrace()
    sys.settrace(on_event)
    try:
        run()
    except _Found:
        return frames.location(lines[0])
    finally:
        sys.settrace(previous)
    return None


class _Noting(Intercepting):
    def __init__(self) -> None:
        super().__init__()
        self.lines: dict[object, str | None] = {}

    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        result = func(*args, **kwargs)
        written = args[0] if func is torch.Tensor.__setitem__ else result
        written = written, getattr(written, "_base", None)
        _note(
            self.lines, written, lambda: frames.location(frames.model_frame(list(frames.current())))
        )
        return result


def _note(lines: dict[object, str | None], result: Any, line: Callable[[], str | None]) -> None:
    for x in pytree.tree_leaves(result):
        if isinstance(x, torch.Tensor) and x.layout == torch.strided:
            values = (
                (x.abs() if x.is_complex() else x).detach().flatten().double().nan_to_num(0, 0, 0)
            )
            weights = torch.arange(1, len(values) + 1, device=values.device).double().sqrt()
            if (key := (x.dtype, x.shape, f"{float(values @ weights):.5g}")) not in lines:
                lines[key] = line()
