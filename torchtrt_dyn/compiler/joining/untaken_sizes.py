"""The side of a choice that is not taken also runs. These are the sizes that it is given then."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import sympy
import torch

from ..._compat import unset_fake_temporarily
from ...capture.steps import Either, Step, arguments
from ...graph.nodes import traced
from ...shapes.evaluation import evaluate_expression
from ...shapes.guards.specializations import Specialization
from ...shapes.input_sizes import Point
from ...shapes.regions import least_in

_MARGINS = (0, *(2**power for power in range(16)))


def untaken_sizes(traces: Sequence[Specialization], trace: int, steps: Collection[Step]) -> Point:
    """The least at which `steps`, the trace's own, run. With none, it gets the call's sizes."""
    sizes = traces[0].sizes
    if trace == 0 and traces[0].runs_at_any_size:
        elsewhere = (least_in(other.region, sizes) for other in traces[1:])
        if all(_run_at(steps, point) for point in elsewhere):
            return {}
    points = (least_in(traces[trace].region, sizes, margin) for margin in _MARGINS)
    return next((p for p in points if _run_at(steps, p)), None) or least_in(
        traces[trace].region, sizes
    )


def _run_at(steps: Collection[Step], point: Point) -> bool:
    """No guard says that a window fits its axis. The engine would assert it, so ask PyTorch."""

    def value(operand: Any) -> Any:
        if isinstance(operand, sympy.Basic):
            number = np.asarray(evaluate_expression(operand, point)).item()  # type: ignore[arg-type]
            return int(number) if operand.is_integer else number  # NumPy rounds to a float.
        if not isinstance(operand, Step):
            return operand
        shape = list(map(value, operand.shapes[0]))
        return torch.empty(shape, dtype=traced(operand.node).dtype, device="meta")

    try:
        with unset_fake_temporarily():
            for step in filter(_is_aten, steps):
                args, kwargs = arguments(step, list(map(value, step.operands)))
                step.node.target(*args, **kwargs)  # type: ignore[operator]
    except (RuntimeError, IndexError, ValueError, OverflowError):
        return False
    return True


def _is_aten(step: Step) -> bool:
    is_operator = getattr(step.node.target, "namespace", None) == "aten"
    return is_operator and bool(step.sources) and not isinstance(step, Either)
