"""Comparing a capture with eager: the model runs with plain sizes beside its graph.

Python has endless ways to tell a symbol from a number, and to remember something between calls.
Whichever a model uses, its outputs, inputs or state then differ from the graph's.
"""

import logging
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from .._compat import pytree
from ..about import PACKAGE
from ..errors import UsageError, summary
from ..graph.nodes import tensors_of
from ..graph.programs import every_node
from ..shapes.guards.programs import specializations_in
from ..shapes.input_sizes import Point
from ..shapes.regions import holds_at
from .adapters.caches import only_saves_work
from .calls import Call
from .comparison import Verdict, compare, tensors_in
from .diagnosis import first_line_after_which, line_of_the_first_difference
from .quantizers import has_quantizers
from .request import Request
from .runners import SEED, GraphRunner, run_eager, running
from .snapshot import Change, Snapshot, preserving
from .state import is_alike
from .tracer import Trace, device_of
from .trial_sizes import TrialSizes
from .values import nudged

log = logging.getLogger(PACKAGE)

# Both sides run the same kernels, but for an adapter's, which may round otherwise.
_TOLERANCES = {torch.bfloat16: 5e-2, torch.float16: 1e-2, torch.float32: 1e-4}
_CALLS, _CALLS_WITH_MEMORY, _CALLS_WITH_CHANCE = 2, 3, 16
_NEARBY_RUNS = 3


class Difference(UsageError):
    """The graph does not do what the model does, and another way of tracing it might."""


def compare_with_eager(
    trace: Trace, model: torch.nn.Module, request: Request, written: Mapping[int, torch.Tensor]
) -> None:
    """The model is the same afterwards."""
    if any(weight.is_meta for weight in chain(model.parameters(), model.buffers())):
        return
    traces = specializations_in(trace.program, trace.sizes, trace.metadata)
    sizes = TrialSizes(trace, traces)
    graphs = dict(zip(sizes.regions[::-1], map(GraphRunner, trace.programs[::-1]), strict=True))
    with preserving(model, written.values()) as (snapshot, restore):
        comparison = _Comparison(model, snapshot, restore, written, _tolerance(trace, model))

        def compared(point: Point, call: Callable[[int], Call]) -> bool:
            graph = next((graphs[r] for r in sizes.regions if holds_at(r, point)), None)
            where = trace.sizes.spell_point(point) or "its one size"
            return graph is not None and comparison.at(graph, call, where)

        made_up = partial(request.call, device_of(model))
        points = sizes.points(snapshot)
        verified = [compared(p, partial(made_up, trace.sizes.shapes(p))) for p in points]
        # Where made-up values mean nothing to the model, the samples decide.
        for sample in request.samples:
            point = trace.sizes.point_of(sample.leaves)
            if (
                point is not None
                and sizes.fits(point)
                and not (all(verified) and sizes.is_costly(point))
            ):
                compared(point, lambda _, sample=sample: sample.copied_to(device_of(model)))  # type: ignore[misc]


def _tolerance(trace: Trace, model: torch.nn.Module) -> float:
    dtypes = {x.dtype for node in every_node(trace.program.graph) for x in tensors_of(node)}
    # One step of a quantizer is as coarse. On a GPU, float32 matmuls round to TF32.
    is_coarse = has_quantizers(model) or device_of(model).type == "cuda"
    dtypes |= {torch.float16 if is_coarse else torch.float32}
    return max(_TOLERANCES.get(dtype, 0) for dtype in dtypes)


class _Comparison:
    def __init__(
        self,
        model: torch.nn.Module,
        snapshot: Snapshot,
        restore: Callable[[], None],
        written: Mapping[int, torch.Tensor],
        tolerance: float,
    ) -> None:
        self._model, self._snapshot, self._restore = model, snapshot, restore
        self._written, self._tolerance, self._device = written, tolerance, device_of(model)
        self._state = [name for name, x in snapshot.tensors.items() if id(x) in written]
        self._eager = partial(run_eager, model, self._device)
        self._history: list[Call] = []  # Eager's calls since the model was as the user gave it.
        self._is_first = True

    def at(self, graph: GraphRunner, call: Callable[[int], Call], where: str) -> bool:
        """False if either side raises. What the model remembers of other sizes stays in it."""
        try:
            calls, expected = self._eagers_calls(call)
            remembered = self._remembered()
            if self._state:
                self._start()
            actual = [self._result(graph, c, number) for number, c in enumerate(calls)]
        except UsageError:
            raise
        except Exception as error:
            log.debug("The capture is not compared at %s: %s", where, summary(error))
            was_fresh = len(self._history) <= 1
            self._start()
            # A table that the model keeps from its first call may not fit another size.
            return not was_fresh and not self._state and self.at(graph, call, where)
        self._is_first = False
        if problem := self._difference(actual, expected, calls):
            raise self._diagnosis(graph, calls, actual, remembered, f"At {where}, {problem}")
        if self._state:
            self._start()
        return True

    def _start(self) -> None:
        self._restore()
        self._history = []

    def _result(self, run: Callable[[Call], list[Any]], call: Call, number: int) -> list[Any]:
        """The outputs, and then the inputs and the state, as they are after a call."""
        call = call.copied_to(self._device)
        inputs = list(filter(torch.is_tensor, call.leaves))
        with running(self._device, SEED + number):
            chance = _chance()
            outputs = run(call)
            self._drew = chance != _chance()
        held = Snapshot(self._model).tensors if self._state else {}
        found = [*outputs, *inputs, *(held.get(name) for name in self._state)]
        return pytree.tree_map_only(torch.Tensor, torch.clone, found)  # type: ignore[no-any-return]

    def _eagers_calls(self, call: Callable[[int], Call]) -> tuple[list[Call], list[Any]]:
        calls, results, numbers = list[Call](), list[Any](), list[dict[str, Any]]()
        count = _CALLS if self._is_first or self._state else 1
        while len(calls) < count:
            self._history.append(next_call := call(len(calls)))
            try:
                results.append(self._result(self._eager, next_call, len(calls)))
            except Exception:
                if not (calls and self._state):  # A cache may be full.
                    raise
                break
            calls.append(next_call)
            if self._is_first:
                numbers.append({c.path: _numbers_in(c) for c in self._remembered()})
                count = max(
                    count, _CALLS_WITH_MEMORY * bool(numbers[-1]), _CALLS_WITH_CHANCE * self._drew
                )
        # A number that goes on changing may show only after many calls.
        for change in self._remembered() if len(numbers) > 2 else ():
            if numbers[-2].get(change.path, []) != numbers[-1][change.path]:
                raise self._lost_write(change, calls)
        return calls, results

    def _remembered(self) -> list[Change]:
        """What the model has changed in itself, and the graph does not."""
        return [
            change
            for change in self._snapshot.changes()
            if not (change.is_pytorchs or only_saves_work(change.path))
            and any(
                not (id(old) in self._written and is_alike(old, new))
                for old, new in self._snapshot.pairs(change.old, change.new)
            )
        ]

    def _difference(self, actual: Any, expected: Any, calls: Sequence[Call]) -> str | None:
        for number, (ours, eagers) in enumerate(zip(actual, expected, strict=True)):
            if (problem := self._differs(ours, eagers)) and not self._is_rounding(
                ours, calls, number
            ):
                return f"in call {number + 1}, " * bool(number) + problem
        return None

    def _differs(self, ours: Any, eagers: Any, nearby: Sequence[Any] = ()) -> str | None:
        texts = [[x for x in results if isinstance(x, str)] for results in (ours, eagers)]
        if texts[0] != texts[1]:
            return f"it returns {texts[0]}, where eager returns {texts[1]}"
        names = [f"the state {name}" for name in self._state]
        outcome = compare(ours, eagers, self._tolerance, nearby, last_names=names)
        return outcome.detail if outcome.verdict is Verdict.DIFFERS else None

    def _is_rounding(self, ours: Any, calls: Sequence[Call], number: int) -> bool:
        """Whether eager's own answer moves as far, when its inputs are rounded otherwise."""
        earlier, generator = self._history[: -len(calls) or None], torch.Generator().manual_seed(0)
        runs = []
        for share in [0, *[self._tolerance / 100] * _NEARBY_RUNS]:
            self._restore()
            nudge = partial(nudged, share=share, generator=generator) if share else torch.clone
            for call in earlier:
                self._result(self._eager, call, 0)
            for i, call in enumerate(calls[: number + 1]):
                call = call.with_leaves(pytree.tree_map_only(torch.Tensor, nudge, call.leaves))
                result = self._result(self._eager, call, i)
            runs.append(result)
        shapes = {tuple(x.shape for x in tensors_in(result)) for result in runs}
        return len(shapes) > 1 or not self._differs(ours, runs[0], runs[1:])

    def _diagnosis(
        self,
        graph: GraphRunner,
        calls: list[Call],
        actual: Any,
        remembered: list[Change],
        problem: str,
    ) -> UsageError:
        fresh = []
        for number, call in enumerate(calls):
            if not (self._state and number):
                self._restore()
            for change in remembered:
                change.undo()
            fresh.append(self._result(self._eager, call, number))
        if remembered and not any(map(self._differs, actual, fresh)):
            return self._lost_write(self._that_matters(remembered, calls, fresh), calls)
        self._restore()
        with running(self._device, SEED):
            before = _chance(), torch.initial_seed()
            run = partial(self._eager, calls[0].copied_to(self._device))
            line = first_line_after_which(run, lambda: (_chance(), torch.initial_seed()) != before)
        if line:
            return UsageError(
                f"An engine cannot seed a generator, or draw from Python's or NumPy's, as at "
                f"{line}\n"
                "Draw with torch.rand or its like, or pass the numbers as an input."
            )
        self._restore()
        line = line_of_the_first_difference(self._eager, graph, calls, self._device, self._restore)
        return Difference(
            f"The captured graph differs from eager{f' from {line}' if line else '.'}\n{problem}. "
            "The model may tell a symbolic size from a number, keep something outside its "
            "attributes, or write to what is a view at one size and a copy at another."
        )

    def _that_matters(self, changes: list[Change], calls: list[Call], fresh: Any) -> Change:
        """One whose undoing after each call gives the answers of a fresh model."""
        for change in changes:
            self._restore()
            for number, (call, result) in enumerate(zip(calls, fresh, strict=True)):
                if self._differs(self._result(self._eager, call, number), result):
                    break
                change.undo()
            else:
                return change
        return changes[0]

    def _lost_write(self, change: Change, calls: list[Call]) -> UsageError:
        def run() -> None:
            for call in [*self._history, *calls]:
                self._eager(call.copied_to(self._device))

        self._restore()
        with running(self._device, SEED):
            line = first_line_after_which(
                run, lambda: any(c.key == change.key for c in change.holder.changes())
            )
        place = f" at {line}" if line else "."
        return UsageError(
            f"An engine cannot keep the model's write to self.{change.path}{place}\n"
            "It keeps only a tensor that exists before the first call, and keeps its shape."
        )


def _chance() -> object:
    """The state of Python's and NumPy's generators."""
    numpy: Any = np.random.get_state()
    return random.getstate(), numpy[1].tobytes(), numpy[2:]


def _numbers_in(change: Change) -> list[Any]:
    """Those of the whole holder, unless it has attributes. Each item of a list is a change."""
    holder = change.holder
    values = [change.new] if holder.has_attributes else list(holder.now().values())
    values = [
        x for value in values for x in (value if type(value) in (list, tuple, set) else [value])
    ]
    values = [x for value in values for x in (value.values() if type(value) is dict else [value])]
    numbers = (x for x in values if isinstance(x, int | float | bytes | np.ndarray | np.generic))
    return [np.asarray(x).tobytes() for x in numbers]
