"""Comparing a capture with eager: the model runs with plain sizes beside its graph.

Python has endless ways to tell a symbol from a number, and to remember something between calls.
Whichever a model uses, its outputs, inputs or state then differ from the graph's.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import torch

from ..about import PACKAGE
from ..errors import UsageError, summary
from ..graph.nodes import tensors_of
from ..graph.programs import every_node
from ..shapes.guards.programs import specializations_in
from ..shapes.input_sizes import Point
from ..shapes.regions import holds_at
from .calls import Call
from .comparison import Verdict, compare, tensors_in
from .diagnosis import line_of_the_first_difference, lost_randomness, lost_write
from .eager import Eager, SeededCall
from .quantizers import has_quantizers
from .request import Request
from .runners import GraphRunner
from .tracer import Trace, device_of
from .trial_sizes import TrialSizes
from .values import nudged

log = logging.getLogger(PACKAGE)

# Both sides run the same kernels, but for an adapter's, which may round otherwise.
_TOLERANCES = {torch.bfloat16: 5e-2, torch.float16: 1e-2, torch.float32: 1e-4}
_CALLS, _CALLS_WITH_MEMORY, _CALLS_WITH_RANDOMNESS = 2, 3, 16
_NEARBY_RUNS = 3

Calls = Callable[[int], Call]  # Of one size, with other values for each number.


class Difference(UsageError):
    """The graph does not do what the model does. A more literal trace of it might."""


def compare_with_eager(
    trace: Trace, model: torch.nn.Module, request: Request, written: Mapping[int, torch.Tensor]
) -> None:
    if any(weight.is_meta for weight in chain(model.parameters(), model.buffers())):
        return
    sizes = TrialSizes(trace, specializations_in(trace.program, trace.sizes, trace.metadata))
    graphs = list(zip(sizes.regions, map(GraphRunner, trace.programs), strict=True))
    with Eager.of(model, written) as eager:
        comparison = _Comparison(eager, _tolerance(trace, model))

        def compared(point: Point, calls: Calls) -> bool:
            graph = next((graph for region, graph in graphs if holds_at(region, point)), None)
            where = trace.sizes.spell_point(point) or "its one size"
            return graph is not None and comparison.at(where, graph, calls)

        def compared_on_made_up_values(point: Point) -> bool:
            return compared(point, partial(request.call, eager.device, trace.sizes.shapes(point)))

        points = sizes.points(eager.snapshot)
        answers = list(map(compared_on_made_up_values, points))
        for smaller in points[:-1][:2] if eager.memories() else ():  # Now it knows a larger one.
            compared_on_made_up_values(smaller)
        # Where made-up values mean nothing to the model, the samples decide.
        for sample in request.samples:
            point = trace.sizes.point_of(sample.leaves)
            is_wanted = point is not None and not (all(answers) and sizes.is_costly(point))
            if point is not None and is_wanted and sizes.fits(point):
                compared(point, partial(_the_same, sample))


def _the_same(sample: Call, number: int) -> Call:
    return sample


def _tolerance(trace: Trace, model: torch.nn.Module) -> float:
    dtypes = {x.dtype for node in every_node(trace.program.graph) for x in tensors_of(node)}
    # One step of a quantizer is as coarse. On a GPU, float32 matmuls round to TF32.
    is_coarse = has_quantizers(model) or device_of(model).type == "cuda"
    dtypes |= {torch.float16 if is_coarse else torch.float32}
    return max(_TOLERANCES.get(dtype, 0) for dtype in dtypes)


class _Comparison:
    """Unless the graph has state, the model goes from size to size with all that it remembers."""

    def __init__(self, eager: Eager, tolerance: float) -> None:
        self._eager, self._tolerance, self._is_first = eager, tolerance, True

    def at(self, where: str, graph: GraphRunner, calls: Calls) -> bool:
        """False if either side raises, so that nothing is compared."""
        eager = self._eager
        if eager.state:
            eager.restart()
        earlier = list(eager.history)
        try:
            expected = self._eagers_results(calls)
            history, memories = eager.history[: len(earlier) + len(expected)], eager.memories()
            if eager.state:
                eager.restart()
            actual = [eager.results_of(graph, *call) for call in history[len(earlier) :]]
        except UsageError:
            raise
        except Exception as error:
            log.debug("The capture is not compared at %s: %s", where, summary(error))
            eager.restart()
            # A table that the model has kept from an earlier call may not fit this size.
            return bool(earlier) and self.at(where, graph, calls)
        self._is_first = False
        for number, (ours, eagers) in enumerate(zip(actual, expected, strict=True)):
            so_far = history[: len(earlier) + number + 1]
            if (problem := self._differs(ours, eagers)) and not self._is_rounding(
                ours, eagers, so_far
            ):
                problem = f"At {where}, {f'in call {number + 1}, ' * bool(number)}{problem}"
                raise self._explained(problem, graph, ours, so_far, memories)
        return True

    def _eagers_results(self, calls: Calls) -> list[Any]:
        eager, count = self._eager, _CALLS if self._is_first or self._eager.state else 1
        results, numbers = [eager(calls(0), 0)], list[dict[str, Any]]()
        with suppress(Exception):  # A cache may be full, or other values may not suit the model.
            while True:
                if self._is_first:
                    numbers.append({c.path: c.numbers() for c in eager.memories()})
                    count = max(count, _CALLS_WITH_MEMORY * bool(numbers[-1]))
                    count = max(count, _CALLS_WITH_RANDOMNESS * eager.has_drawn)
                if len(results) == count:
                    break
                results.append(eager(calls(len(results)), len(results)))
        # A number that goes on changing may show only after many calls.
        for change in eager.memories() if len(numbers) > 2 else ():
            if numbers[-2].get(change.path, []) != numbers[-1].get(change.path, []):
                raise lost_write(eager, change, eager.history)
        if len(results) < count:  # What a call that raised has left behind is not to count.
            eager.replay(eager.history[:-1])
        return results

    def _differs(self, ours: Any, eagers: Any, nearby: Sequence[Any] = ()) -> str | None:
        texts = [[x for x in results if isinstance(x, str)] for results in (ours, eagers)]
        if texts[0] != texts[1]:
            return f"it returns {texts[0]}, where eager returns {texts[1]}"
        names = [f"the state {name}" for name in self._eager.state]
        outcome = compare(ours, eagers, self._tolerance, nearby, last_names=names)
        return outcome.detail if outcome.verdict is Verdict.DIFFERS else None

    def _is_rounding(self, ours: Any, eagers: Any, history: list[SeededCall]) -> bool:
        """Whether eager repeats itself, but moves as far when its inputs are rounded otherwise."""
        *earlier, (call, seed) = history
        nudge = partial(nudged, share=self._tolerance / 100, generator=torch.Generator())
        nearby = []
        for _ in range(_NEARBY_RUNS):
            other = call.with_leaves(nudge(x) if torch.is_tensor(x) else x for x in call.leaves)
            nearby.append(self._eager.replay([*earlier, (other, seed)])[-1])
        if self._differs(self._eager.replay(history)[-1], eagers):
            return False
        shapes = {tuple(x.shape for x in tensors_in(results)) for results in (eagers, *nearby)}
        return len(shapes) > 1 or not self._differs(ours, eagers, nearby)

    def _explained(
        self, problem: str, graph: GraphRunner, ours: Any, history: list[SeededCall], memories: Any
    ) -> UsageError:
        eager = self._eager
        for forgotten in (*([change] for change in memories), *[memories] * (len(memories) > 1)):
            with suppress(Exception):  # The model may need two of its attributes to agree.
                if not self._differs(ours, eager.replay(history, forgotten)[-1]):
                    return lost_write(eager, forgotten[0], history)
        if error := lost_randomness(eager, history):
            return error
        line = line_of_the_first_difference(eager, graph, history)
        return Difference(
            f"The captured graph differs from eager{f' from {line}' if line else '.'}\n{problem}. "
            "The model may tell a symbolic size from a number, keep something outside its "
            "attributes, or write to what is a view at one size and a copy at another."
        )
