"""Comparing a model that draws random numbers: the engine and eager PyTorch get the same ones."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from .._compat import TorchDispatchMode
from ..capture.comparison import Outcome, Verdict
from ..decompositions.random import RANDOM_OPERATORS

aten = torch.ops.aten

_PRIMITIVES: dict[Any, Any] = {aten.rand.default: torch.rand, aten.randn.default: torch.randn}
_IN_PLACE: dict[Any, Any] = {
    aten.uniform_.default: aten.uniform.default,
    aten.normal_.default: aten.normal_functional.default,
    aten.log_normal_.default: aten.log_normal.default,
    aten.exponential_.default: aten.exponential.default,
    aten.geometric_.default: aten.geometric.default,
    aten.cauchy_.default: aten.cauchy.default,
    aten.bernoulli_.float: aten.bernoulli.p,
    aten.bernoulli_.Tensor: aten.bernoulli.Tensor,
    aten.random_.to: aten.random.to,
    getattr(aten.random_, "from"): getattr(aten.random, "from"),
}
# An operator with one of these arguments draws only if it is set.
_SWITCHES = "train", "training", "dropout_p"


class Randomness:
    def __init__(self, program: ExportedProgram, device: torch.device) -> None:
        graphs = (m.graph for m in program.graph_module.modules() if isinstance(m, GraphModule))
        self._is_random = any(_draws(node) for graph in graphs for node in graph.nodes)
        self._can_repeat = device.type == "cpu"

    def repeated(self) -> AbstractContextManager[object]:
        same: Any = _SameRandomNumbers
        return same() if self._is_random and self._can_repeat else nullcontext()

    def judged(self, outcome: Outcome) -> Outcome:
        if self._is_random and self._can_repeat and outcome.verdict is Verdict.AGREES:
            return Outcome(outcome.verdict, f"{outcome.detail}, given the same draws")
        if self._is_random and not self._can_repeat and outcome.verdict is Verdict.DIFFERS:
            advice = (
                "an engine's draws cannot be repeated on a GPU: pass gpus= to compare on the CPU"
            )
            return Outcome(Verdict.NOT_VERIFIED, f"{outcome.detail}, but {advice}")
        return outcome


def _draws(node: Node) -> bool:
    target: Any = node.target
    if torch.Tag.nondeterministic_seeded not in getattr(target, "tags", ()):
        return False
    schema = target._schema.arguments
    given = {argument.name: argument.default_value for argument in schema} | node.kwargs
    given |= dict(zip((argument.name for argument in schema), node.args, strict=False))
    return all(given.get(name, True) for name in _SWITCHES)


class _SameRandomNumbers(TorchDispatchMode):
    """A draw depends on its shape alone, so the order in which an engine draws does not matter."""

    supports_higher_order_operators = True

    def __torch_dispatch__(
        self,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if formula := RANDOM_OPERATORS.get(_IN_PLACE.get(func, func)):
            with self:
                result = formula(*args, **kwargs)
            if result is not NotImplemented:
                return args[0].copy_(result) if func in _IN_PLACE else result
        if func in _PRIMITIVES:
            return _PRIMITIVES[func](*args, **kwargs, generator=torch.Generator().manual_seed(0))
        # What is left to PyTorch repeats too.
        if torch.Tag.nondeterministic_seeded in getattr(func, "tags", ()):
            torch.default_generator.manual_seed(0)
        return func(*args, **kwargs)
