"""Running an engine and eager PyTorch on the same inputs."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch.export import ExportedProgram

from .._compat import pytree
from ..capture.calls import Call
from ..capture.comparison import (
    WITHIN_ROUNDING,
    Outcome,
    Verdict,
    compare,
    magnified_rounding,
    tensors_in,
)
from ..capture.values import RoundingOtherwise, Values, nudged
from ..errors import NotVerifiedError, summary
from ..graph.nodes import tensors_of
from ..shapes.input_sizes import Point
from .layer_values import Choice, top_k_choices
from .randomness import Randomness
from .ranking import in_eagers_order, ranks
from .reference import Reference
from .samples import Samples
from .state import State
from .ties import TakingTiesInOrder
from .tolerance import Tolerance

# A size is not run if one tensor would be larger than this: 1 GiB of float32.
MAX_ELEMENTS = 2**28

# Past this, a size is run once: a fault that needs other values shows at the smaller sizes.
_MOST_FOR_EVERY_KIND = 2**23

# Among hundreds of channels, three runs often move one by far less than it can move.
_NEARBY_RUNS, _MORE_NEARBY_RUNS = 3, 12
_CALLS = 3  # In a row, for a model with state.
NOTHING_FOUND, TOO_LARGE = "but nothing was found", "a tensor would have"
_MAGNIFIES = "rounding alone moves eager's own outputs"


def too_large(samples: Samples, point: Point) -> str | None:
    count = samples.largest_tensor(point)
    if count <= MAX_ELEMENTS:
        return None
    return f"{TOO_LARGE} {count:,} elements, and the limit is {MAX_ELEMENTS:,}"


class Trial:
    def __init__(
        self,
        compiled: Callable[..., Any],
        state: State,
        eager: Reference,
        program: ExportedProgram,
        samples: Samples,
        tolerance: Tolerance,
        device: torch.device,
    ) -> None:
        self._compiled, self._state, self._eager = compiled, state, eager
        self._samples, self._tolerance, self._device = samples, tolerance, device
        self._ranks, self._searches = ranks(program), _has_results_of_unknown_size(program)
        self._randomness = Randomness(program, device)
        self._count = _CALLS if state.buffers else 1
        self._kept = list(eager.state())
        self._names = [
            *(f"the input {name}" for name in state.inputs),
            *(f"the state {name}" for name in self._kept),
        ]
        self.wrong_calls: list[Call] = []  # The first that showed a difference.

    def at(self, point: Point, is_first: bool) -> Outcome:
        with self._randomness.repeated():
            return self._randomness.judged(self._at(point, is_first))

    def with_sample(self, call: Call) -> Outcome:
        with self._randomness.repeated():
            return self._randomness.judged(self._with_calls([call] * self._count))

    def ignores_its_inputs(self) -> bool:
        """Whether eager gives the same for other values, so that a wrong engine might too."""
        calls = [self._samples.inputs(self._samples.example, Values.PLAIN, s) for s in (0, 1)]
        if compare(calls[0].leaves, calls[1].leaves, 0).verdict is not Verdict.DIFFERS:
            return False
        a, b = (self._eagers([call])[0] for call in calls)
        if isinstance(a, Exception) or isinstance(b, Exception):
            return False
        is_same = compare(a, b, self._tolerance.relative).verdict is Verdict.AGREES
        return is_same and any(x.numel() for x in tensors_in(a))

    def _at(self, point: Point, is_first: bool) -> Outcome:
        """That of the plain values, unless other values show a fault or find more."""
        if reason := too_large(self._samples, point):
            return Outcome(Verdict.NOT_VERIFIED, reason)
        plain, *others = self._samples.kinds_of_values
        outcome = self._with_values(point, plain)
        # Where eager's own noise is large, a fault could hide in it.
        is_noisy = WITHIN_ROUNDING in outcome.detail and not self._tolerance.is_coarse
        if (_MAGNIFIES in outcome.detail or is_noisy) and others:
            small = self._with_values(point, Values.SMALL)
            tells_more = _MAGNIFIES in small.detail if is_noisy else small.verdict is Verdict.AGREES
            if tells_more or small.verdict is Verdict.DIFFERS:
                detail = f"with {Values.SMALL.value}, {small.detail}; with others, {outcome.detail}"
                return Outcome(small.verdict, detail)
        is_small = is_first or self._samples.largest_tensor(point) <= _MOST_FOR_EVERY_KIND
        for kind in others if is_small and outcome.verdict is Verdict.AGREES else ():
            # Large values saturate scores, and no order is defined among those that tie.
            if kind is Values.LARGE and self._ranks and NOTHING_FOUND not in outcome.detail:
                break
            other = self._with_values(point, kind)
            is_fault = other.verdict in (Verdict.DIFFERS, Verdict.REFUSED)
            finds_more = NOTHING_FOUND in outcome.detail and NOTHING_FOUND not in other.detail
            if is_fault or (finds_more and other.verdict is Verdict.AGREES):
                outcome = Outcome(other.verdict, f"with {kind.value}, {other.detail}")
            if is_fault:
                break
        return outcome

    def _with_values(self, point: Point, kind: Values) -> Outcome:
        calls = [self._samples.inputs(point, kind, seed) for seed in range(self._count)]
        expected = self._eagers(calls)
        if kind is not Values.PLAIN and not all(map(_is_finite, expected)):
            return Outcome(Verdict.INVALID, "eager does not take these values")
        if self._samples.of_the_user and not _is_finite(first := expected[0]):
            cause = f"raises {summary(first)}" if isinstance(first, Exception) else "is not finite"
            return Outcome(Verdict.SKIPPED, f"with drawn values, eager {cause}")
        return self._with_calls(calls, expected)

    def _with_calls(self, calls: list[Call], expected: list[Any] | None = None) -> Outcome:
        earlier = self.wrong_calls
        outcome = self._compared(calls, expected or self._eagers(calls))
        choices = self._choices(calls) if outcome.detail != "exactly" else []
        if not all(choice.is_the_best for choice in choices):
            self.wrong_calls = self.wrong_calls or calls
            return Outcome(Verdict.DIFFERS, "a top-k does not take the best of its own scores")
        is_open = outcome.verdict is Verdict.DIFFERS or _MAGNIFIES in outcome.detail
        if is_open and self._agrees_given([choice.positions for choice in choices], calls):
            self.wrong_calls = earlier
            return Outcome(Verdict.AGREES, "given its choice among scores that nearly tie")
        if outcome.verdict is Verdict.AGREES:
            runs = partial(self._ours, calls[:1]), partial(self._eagers, calls[:1])
            return self._randomness.shared_draws(*runs) or outcome
        return outcome

    def _choices(self, calls: list[Call]) -> list[Choice]:
        self._state.reset()
        can_see = self._ranks and self._device.type == "cpu"
        return top_k_choices(self._compiled, calls) if can_see else []

    def _agrees_given(self, choices: list[torch.Tensor], calls: list[Call]) -> bool:
        """A top-k inside a model turns a rounding error into a different answer."""
        if not (choices and self._tolerance.rounding):
            return False
        self._eager.ties = TakingTiesInOrder(choices, self._tolerance.relative)
        try:
            return self._compared(calls, self._eagers(calls)).verdict is Verdict.AGREES
        finally:
            self._eager.ties = TakingTiesInOrder()

    def _compared(self, calls: list[Call], expected: list[Any]) -> Outcome:
        # A later call may raise only because a cache is full.
        calls = calls[: max(sum(not isinstance(x, Exception) for x in expected), 1)]
        actual, nearby = self._ours(calls), cache(partial(self._nearby, calls))
        for number, (ours, eagers) in enumerate(zip(actual, expected, strict=False)):
            outcome = self._judged(ours, eagers, lambda seed, n=number: nearby(seed)[n : n + 1])
            if outcome.verdict is Verdict.DIFFERS and not isinstance(eagers, Exception):
                self.wrong_calls = self.wrong_calls or calls[: number + 1]
            if outcome.verdict is not Verdict.AGREES:
                return Outcome(
                    outcome.verdict, f"in call {number + 1}, " * bool(number) + outcome.detail
                )
        return Outcome(
            outcome.verdict, outcome.detail + f", over {len(calls)} calls" * (len(calls) > 1)
        )

    def _judged(self, actual: Any, expected: Any, nearby: Callable[..., list[Any]]) -> Outcome:
        if isinstance(actual, NotVerifiedError):
            return Outcome(Verdict.NOT_VERIFIED, str(actual))
        if isinstance(expected, Exception):
            if isinstance(actual, Exception):
                return Outcome(Verdict.INVALID, f"eager raises too: {summary(expected)}")
            detail = f"the engine answers, but eager raises {summary(expected)}"
            return Outcome(Verdict.DIFFERS, detail)
        if isinstance(actual, Exception):
            return Outcome(Verdict.REFUSED, summary(actual))
        outcome = compare(actual, expected, self._tolerance.relative, last_names=self._names)
        if outcome.verdict is Verdict.DIFFERS:
            outcome = self._allowing_for_rounding(actual, expected, nearby) or outcome
        finds_nothing = self._searches and not all(x.numel() for x in tensors_in(expected))
        if finds_nothing and outcome.verdict is Verdict.AGREES:
            return Outcome(outcome.verdict, f"{outcome.detail}, {NOTHING_FOUND}")
        return outcome

    def _allowing_for_rounding(
        self, actual: Any, expected: Any, nearby: Callable[[int], list[Any]]
    ) -> Outcome | None:
        """An output near zero, or a near tie, moves in eager too when its inputs are rounded."""
        allowed = self._tolerance.relative
        if self._ranks:
            actual = in_eagers_order(tensors_in(actual), tensors_in(expected), allowed)
            if compare(actual, expected, allowed).verdict is Verdict.AGREES:
                return Outcome(Verdict.AGREES, "but for the order of scores that nearly tie")
        counts = [_NEARBY_RUNS, *[_MORE_NEARBY_RUNS] * self._tolerance.is_coarse]
        for count in counts if self._tolerance.rounding else []:
            runs = (outputs for seed in range(count) for outputs in nearby(seed))
            others = [outputs for outputs in runs if not isinstance(outputs, Exception)]
            outcome = compare(actual, expected, allowed, others, self._tolerance.is_coarse)
            if outcome.verdict is Verdict.AGREES:
                return outcome
        can_magnify = self._tolerance.rounding and not self._tolerance.is_coarse
        for count in [_NEARBY_RUNS, _MORE_NEARBY_RUNS] if can_magnify else []:
            runs = (outputs for seed in range(count) for outputs in nearby(seed))
            others = [outputs for outputs in runs if not isinstance(outputs, Exception)]
            if noise := magnified_rounding(actual, expected, allowed, others):
                verdict = Verdict.SKIPPED if self._samples.of_the_user else Verdict.NOT_VERIFIED
                return Outcome(verdict, f"{_MAGNIFIES} by {noise:.0e}")
            if all(compare(x, expected, allowed).verdict is Verdict.AGREES for x in others):
                break
        return None

    def _nearby(self, calls: list[Call], seed: int) -> list[Any]:
        generator = torch.Generator().manual_seed(seed)
        nudge = partial(nudged, share=self._tolerance.rounding, generator=generator)
        others = [c.with_leaves(pytree.tree_map_only(torch.Tensor, nudge, c.leaves)) for c in calls]
        with RoundingOtherwise(nudge):
            return self._eagers(others)

    def _ours(self, calls: list[Call]) -> list[Any]:
        self._state.reset()
        return self._results(self._compiled, lambda: self._state.buffers, calls)

    def _eagers(self, calls: list[Call]) -> list[Any]:
        self._eager.start()
        return self._results(self._eager, self._eager.state, calls)

    def _results(self, module: Callable[..., Any], state: Any, calls: list[Call]) -> list[Any]:
        """For each call its outputs, the inputs that it wrote and the state, up to an error."""
        results: list[Any] = []
        for call in (call.copied_to(self._device) for call in calls):
            try:
                outputs = module(*call.args, **call.kwargs)
            except Exception as error:
                return [*results, error]
            written, held = [call.leaves[i] for i in self._state.inputs.values()], state()
            found = tensors_in((outputs, written, [held[name] for name in self._kept]))
            results.append([x.clone() for x in found] if self._state else found)
        return results


def _is_finite(outputs: Any) -> bool:
    """Minus infinity is a mask as often as a fault."""
    if isinstance(outputs, Exception):
        return False
    reals = (x.abs() if x.is_complex() else x for x in tensors_in(outputs))
    return all((x.float() < torch.inf).all() for x in reals if x.is_floating_point())


def _has_results_of_unknown_size(program: ExportedProgram) -> bool:
    results = (x for node in program.graph.output_node().all_input_nodes for x in tensors_of(node))
    return any(
        isinstance(n, torch.SymInt) and n.node.hint is None for x in results for n in x.shape
    )
