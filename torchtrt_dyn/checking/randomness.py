"""Comparing a model that draws random numbers: the engine and eager PyTorch get the same ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from .._compat import TorchDispatchMode
from ..capture.comparison import Outcome, Verdict, compare
from ..decompositions.random import RANDOM_OPERATORS
from ..runtime.cpu.layers.movement import GENERATOR
from ..switch import setting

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
        self._draws, self._reseeded = 0, 0

    @contextmanager
    def repeated(self) -> Iterator[None]:
        same = _SameRandomNumbers(self._generator)
        with (
            same if self._is_random and self._can_repeat else nullcontext(),
            setting(GENERATOR, self._generator),
        ):
            yield

    def _generator(self) -> torch.Generator:
        self._draws += 1
        return torch.Generator().manual_seed(int(self._draws == self._reseeded))

    def shared_draws(self, engine: Callable[[], Any], eager: Callable[[], Any]) -> Outcome | None:
        """Two tensors of one shape get the same numbers, so an engine could take them for one."""

        def counted(run: Callable[[], Any], reseeded: int = 0) -> tuple[Any, int]:
            self._draws, self._reseeded = 0, reseeded
            try:
                return run(), self._draws
            finally:
                self._reseeded = 0

        if not (self._is_random and self._can_repeat):
            return None
        ours, (expected, eagers) = counted(engine)[1], counted(eager)
        others = (counted(eager, number)[0] for number in range(1, eagers + 1) if ours < eagers)
        needed = sum(compare(other, expected, 0).verdict is Verdict.DIFFERS for other in others)
        detail = f"the results depend on {needed} random tensors, and the engine makes {ours}"
        return Outcome(Verdict.DIFFERS, detail) if ours < needed else None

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

    def __init__(self, generator: Callable[[], torch.Generator]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._generator = generator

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
            return _PRIMITIVES[func](*args, **kwargs, generator=self._generator())
        # What is left to PyTorch repeats too.
        if torch.Tag.nondeterministic_seeded in getattr(func, "tags", ()):
            torch.default_generator.manual_seed(0)
        return func(*args, **kwargs)
