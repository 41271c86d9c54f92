"""An engine for `torch.compile` that is built again when a size or a frozen weight outgrows it.

Dynamo is not involved, so its limit on recompiling is never reached.
"""

import copy
import logging
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import GraphModule, Node
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._compat import backends, compile_lock, fake_mode_of, unset_fake_temporarily
from ..graph.growth import Growth
from ..graph.input_sizes import name_as_dynamo_does
from ..graph.nodes import is_dynamic
from ..lowering.freezing import freeze
from ..lowering.integer_inputs import read_sizes_from_tensors
from ..lowering.writes import forbid_aliasing
from ..releases import PACKAGE
from .profiles import building_profiles_for

log = logging.getLogger(PACKAGE)

_steps: Counter[int] = Counter()


def weights_among_inputs(graph: GraphModule) -> set[Node]:
    """The parameters and buffers of Dynamo's graph whose changes PyTorch counts."""
    # With `self.mean = self.mean.type_as(x)`, each call would replace the weight, and build again.
    results = [node.meta.get("example_value") for node in graph.graph.output_node().all_input_nodes]

    def is_weight(node: Node) -> bool:
        value: Any = getattr(node.meta.get("grapharg"), "example", None)
        is_static = getattr(value, "_dynamo_static_input_type", None) is not None
        if not (isinstance(value, torch.nn.Parameter) or is_static) or value.is_inference():
            return False
        example = node.meta["example_value"]
        return not (is_dynamic(example) or any(example is result for result in results))

    return set(filter(is_weight, graph.graph.find_nodes(op="placeholder")))


def _state(weights: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    return [(w._version + _steps[id(w)], w.data_ptr()) for w in weights]


@cache
def _count_steps() -> None:
    """A fused optimizer changes weights without counting it."""

    def count(optimizer: torch.optim.Optimizer, *_: object) -> None:
        _steps.update(id(w) for group in optimizer.param_groups for w in group["params"])

    register_optimizer_step_post_hook(count)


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
        writes_inputs: bool,
    ) -> None:
        self._traced, self._settings, self._cache = traced, settings, engine_cache
        self._frozen = frozen
        if frozen:
            _count_steps()
        inputs = traced.graph.find_nodes(op="placeholder")
        self._given = [index for index in range(len(inputs)) if index not in frozen]
        name_as_dynamo_does(inputs, sources)
        self._growth = Growth(inputs, sources)
        self._growth.sizes.publish_names()
        if writes_inputs:
            forbid_aliasing(traced.graph)
        # Dynamo uses one graph for all modules of a class, so each set of weights has its build.
        self._builds: dict[tuple[int, ...], _Build] = {}

    @contextmanager
    def preparing(self, inputs: Sequence[Any]) -> Iterator[GraphModule]:
        """A graph to lower and compile inside this block."""
        module = GraphModule(self._traced, copy.deepcopy(self._traced.graph))
        module.meta.update(self._traced.meta)
        with unset_fake_temporarily():
            freeze(module, {index: inputs[index] for index in self._frozen})
        read_sizes_from_tensors(module)
        with building_profiles_for(self._growth.sizes):
            yield module

    def starting_with(self, run: Callable[..., Any], inputs: Sequence[Any]) -> Callable[..., Any]:
        if not (self._frozen or self._growth.can_grow):
            return run
        self._keep(run, [inputs[index] for index in self._frozen])
        return lambda *inputs: self._build_for(inputs).run(*(inputs[i] for i in self._given))

    def _build_for(self, inputs: Sequence[Any]) -> _Build:
        if not self._growth.holds(inputs):
            with compile_lock:
                self._builds.clear()
                self._growth.grow(inputs)
        weights = [inputs[index] for index in self._frozen]
        build = self._builds.get(tuple(map(id, weights)))
        if build is None or build.is_orphan or build.state != _state(weights):
            with compile_lock:
                return self._keep(self._compiled(inputs), weights)
        return build

    def _keep(self, run: Callable[..., Any], weights: Sequence[torch.Tensor]) -> _Build:
        self._builds = {key: build for key, build in self._builds.items() if not build.is_orphan}
        build = _Build(run, list(map(weakref.ref, weights)), _state(weights))
        self._builds[tuple(map(id, weights))] = build
        return build

    def _compiled(self, inputs: Sequence[Any]) -> Any:
        """What stock's backend does after tracing."""
        mode, tensors = fake_mode_of(self._traced), [x for x in inputs if torch.is_tensor(x)]
        specs = backends.prepare_inputs(tensors, disable_memory_format_check=True)
        try:
            with (
                patch.object(mode, "allow_non_fake_inputs", True),
                mode,
                self.preparing(inputs) as module,
            ):
                module = backends.post_lowering(module, self._settings)
                return backends.compile_module(
                    module, specs, settings=self._settings, engine_cache=self._cache
                )
        except (AssertionError, RuntimeError, TypeError):
            if self._settings.pass_through_build_failures:
                raise
            log.warning("Building the engine again failed, so PyTorch runs.", exc_info=True)
        with self.preparing(inputs) as module:
            return module
