"""A node's `stack_trace`. Export keeps only the frames named `forward`, and takes long over it."""

import sys
from contextlib import AbstractContextManager
from functools import cache
from traceback import StackSummary, walk_stack
from typing import Any
from unittest.mock import patch

from torch.fx.proxy import TracerBase

from ..graph import frames


def recording_the_models_frames() -> AbstractContextManager[object]:
    stock = TracerBase.create_node

    @cache
    def formatted(stack: tuple[tuple[str, int, str, None], ...]) -> str:
        return "".join(StackSummary.from_list(stack).format()).strip()

    def create_node(tracer: Any, *args: Any, **kwargs: Any) -> Any:
        is_wanted, tracer.record_stack_traces = tracer.record_stack_traces, False
        try:
            node = stock(tracer, *args, **kwargs)
        finally:
            tracer.record_stack_traces = is_wanted
        if is_wanted and not node.stack_trace and (stack := _models_stack()):
            node.stack_trace = formatted(stack)
        return node

    return patch.object(TracerBase, "create_node", create_node)


def _models_stack() -> tuple[tuple[str, int, str, None], ...]:
    """From export's call of the model inwards."""
    stack = []
    for frame, line in walk_stack(sys._getframe(2)):
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if frames.is_in("export", file):
            break
        if name == "forward" or frames.is_the_models(file):
            stack.append((file, line, name, None))
    return tuple(stack[::-1])
