"""The first operator whose layers give another answer than PyTorch's own kernel.

Each is given the values that the engine itself had, so an earlier error is not blamed on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Interpreter, Node

from ..capture.calls import Call
from ..capture.comparison import Verdict, compare
from ..graph.nodes import describe_call, module_of, source_line, traced
from ..runtime.cpu.cuda_semantics import ConvolvingAsOnCuda, ResizingAsOnCuda
from ..runtime.cpu.engine import CpuEngine
from .layer_values import copies, held, watch
from .ties import TakingTiesInOrder


@dataclass(frozen=True)
class Culprit:
    operator: str
    module: str | None
    source: str | None
    error: str

    def __str__(self) -> str:
        inside = f", in {self.module}" if self.module else ""
        title = f"The first operator that differs is {self.operator}{inside}."
        return "\n    ".join(filter(None, [title, self.source, f"Its {self.error}."]))


class _Found(Exception):
    pass


def find_culprit(compiled: Any, calls: Sequence[Call], allowed: float) -> Culprit | None:
    found: list[Culprit] = []

    def look(engine: Any, inputs: Sequence[Any]) -> None:
        comparing = _Comparing(engine, copies(inputs), allowed, found)
        with ConvolvingAsOnCuda(), ResizingAsOnCuda(), TakingTiesInOrder():
            comparing.run(*copies(inputs))

    watch(compiled, calls, look)
    return next(iter(found), None)


class _Comparing(Interpreter):
    def __init__(
        self, engine: CpuEngine, inputs: Sequence[Any], allowed: float, found: list[Culprit]
    ) -> None:
        module: Any = next(iter(engine.converted)).graph.owning_module
        super().__init__(module)
        self._converted, self._allowed, self._found = engine.converted, allowed, found
        self._attributes = engine.attributes
        self._values = engine.network.every_value(engine.bound(inputs))

    def fetch_attr(self, target: str) -> Any:
        return self._attributes[target]

    def run_node(self, n: Node) -> Any:
        try:
            eagers = super().run_node(n)
        except Exception:  # Some of the pack's own operators have no kernel.
            return held(self._converted[n], self._values, traced(n))
        if n.op != "call_function" or _is_undefined(n):
            return held(self._converted[n], self._values, eagers) if callable(n.target) else eagers
        ours = held(self._converted[n], self._values, eagers)
        outcome = compare(ours, eagers, self._allowed)
        if outcome.verdict is Verdict.DIFFERS:
            self._found.append(
                Culprit(describe_call(n), module_of(n), source_line(n), outcome.detail)
            )
            # A small channel may differ only because its terms cancel.
            if "channel" not in outcome.detail:
                del self._found[:-1]
                raise _Found
        return ours


def _is_undefined(node: Node) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    # The evaluation's values have other strides than those that were traced.
    return is_random or "empty" in str(node.target) or "as_strided" in str(node.target)
