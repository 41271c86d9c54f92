"""An engine for `torch.compile` that is built again when a size or a frozen weight outgrows it.

Dynamo is not involved, so its limit on recompiling is never reached.
"""

import copy
import logging
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import GraphModule, Node

from .._compat import backends, fake_mode_of, unset_fake_temporarily
from ..about import PACKAGE
from ..compile_lock import compile_lock
from ..shapes.growth import Growth
from ..shapes.input_sizes import name_as_dynamo_does
from ..shapes.intervals import Profile
from .compilation import Compilation
from .driver import build
from .frozen import count_hidden_changes, versions
from .passes.freezing import freeze
from .passes.integer_inputs import read_sizes_from_tensors

log = logging.getLogger(PACKAGE)

BUILD_FAILURES = AssertionError, RuntimeError, TypeError  # Those that stock falls back from.


@dataclass
class _Build:
    run: Callable[..., Any]
    weights: list["weakref.ref[torch.Tensor]"]
    state: list[tuple[int, int]]

    @property
    def is_orphan(self) -> bool:
        return any(weight() is None for weight in self.weights)


class Rebuilder:
    def __init__(
        self,
        traced: GraphModule,
        sources: Sequence[Node],
        frozen: Sequence[int],
        settings: Any,
        engine_cache: Any,
    ) -> None:
        self._traced, self._settings, self._cache = traced, settings, engine_cache
        inputs = traced.graph.find_nodes(op="placeholder")
        self._freeze(frozen, len(inputs))
        name_as_dynamo_does(inputs, sources)
        self._growth = Growth(inputs, sources)
        self._growth.sizes.publish_names()

    def _freeze(self, frozen: Sequence[int], count: int) -> None:
        if frozen:
            count_hidden_changes()
        self._frozen, self._given = frozen, [i for i in range(count) if i not in frozen]
        # Dynamo uses one graph for all modules of a class, so each set of weights has its build.
        self._builds: dict[tuple[int, ...], _Build] = {}
        self._newest: _Build | None = None
        self._calls = 0  # Since then.

    def start(self, inputs: Sequence[Any]) -> Callable[..., Any]:
        first = self._build_for(inputs)
        if not (self._frozen or self._growth.can_grow):
            return first.run
        return lambda *inputs: self._build_for(inputs).run(*(inputs[i] for i in self._given))

    def _build_for(self, inputs: Sequence[Any]) -> _Build:
        if not self._growth.holds(inputs):
            with compile_lock():
                self._builds.clear()
                self._growth.grow(inputs)
        weights = [inputs[index] for index in self._frozen]
        known = self._builds.get(tuple(map(id, weights)))
        if known is None or known.is_orphan or known.state != versions(weights):
            with compile_lock():
                self._thaw_state(inputs)
                weights = [inputs[index] for index in self._frozen]
                self._newest = self._keep(self._compiled(inputs), weights)
                return self._newest
        self._calls += 1
        return known

    def _thaw_state(self, inputs: Sequence[Any]) -> None:
        """Buffers that change by the very next call are state, which would build at each one."""
        weights, newest = [inputs[index] for index in self._frozen], self._newest
        if newest and self._calls <= 1:
            states = zip(self._frozen, versions(weights), newest.state, strict=True)
            changed = {index for index, now, before in states if now != before}
            if not any(isinstance(inputs[index], torch.nn.Parameter) for index in changed):
                self._freeze([i for i in self._frozen if i not in changed], len(inputs))
        self._calls = 0

    def _keep(self, run: Callable[..., Any], weights: Sequence[torch.Tensor]) -> _Build:
        self._builds = {key: kept for key, kept in self._builds.items() if not kept.is_orphan}
        new = _Build(run, list(map(weakref.ref, weights)), versions(weights))
        self._builds[tuple(map(id, weights))] = new
        return new

    def _compiled(self, inputs: Sequence[Any]) -> Any:
        def fresh_graph() -> GraphModule:
            module = GraphModule(self._traced, copy.deepcopy(self._traced.graph))
            module.meta.update(self._traced.meta)
            with unset_fake_temporarily():
                freeze(module, {index: inputs[index] for index in self._frozen})
            read_sizes_from_tensors(module)
            return module

        profiles = self._growth.sizes.profiles
        return built_or_eager(fresh_graph, inputs, self._settings, self._cache, profiles)


def built_or_eager(
    graph: Callable[[], GraphModule],
    inputs: Sequence[Any],
    settings: Any,
    engine_cache: Any,
    profiles: Sequence[Profile] = (),
) -> torch.nn.Module:
    """As in stock's backend, PyTorch runs a graph that fails to build."""
    module, tensors = graph(), filter(torch.is_tensor, inputs)
    mode = fake_mode_of(module)
    try:
        with patch.object(mode, "allow_non_fake_inputs", True), mode:
            specs = backends.prepare_inputs(list(tensors), disable_memory_format_check=True)
            for_stock = {"sample_arg_inputs": specs, "engine_cache": engine_cache}
            return build(Compilation(module, settings, profiles, for_stock=for_stock))
    except BUILD_FAILURES:
        leave_to_pytorch(settings)
    return graph()


def leave_to_pytorch(settings: Any) -> None:
    """While a failure is being handled."""
    if settings.pass_through_build_failures:
        raise
    log.warning("Building the engine failed, so PyTorch runs.", exc_info=True)
