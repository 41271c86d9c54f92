"""Finding the line of a model at which it does something that its graph does not."""

import sys
from collections.abc import Callable, Sequence
from traceback import FrameSummary
from types import FrameType
from typing import Any

import torch

from .._compat import pytree
from ..graph import frames
from ..graph.nodes import source_line
from ..intercepting import Args, Func, Intercepting, Kwargs
from .calls import Call
from .runners import SEED, GraphRunner, running


class _Found(BaseException):
    """No `except Exception` of the model's stops it."""


def first_line_after_which(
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


def line_of_the_first_difference(
    eager: Callable[[Call], object],
    graph: GraphRunner,
    calls: Sequence[Call],
    device: torch.device,
    restore: Callable[[], None],
) -> str | None:
    """That of the first tensor that eager computes and the graph does not, or else the reverse."""
    theirs, ours = _Noting(), dict[object, str | None]()
    graph.on_result = lambda node, result: _note(ours, result, lambda: source_line(node))
    for run, mode in ((eager, theirs), (graph, torch.no_grad())):
        restore()
        for number, call in enumerate(calls):
            call = call.copied_to(device)
            with running(device, SEED + number), mode:
                run(call)
    unmatched = (
        line
        for a, b in ((theirs.lines, ours), (ours, theirs.lines))
        for key, line in a.items()
        if key not in b
    )
    return next(filter(None, unmatched), None)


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
