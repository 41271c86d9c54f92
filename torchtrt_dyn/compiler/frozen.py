"""Weights that `torch.compile` builds into an engine, and telling when one has changed."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import GraphModule, Node
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import switch
from ..graph.nodes import is_dynamic

_changes: Counter[int] = Counter()  # Those that PyTorch does not count.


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


def versions(weights: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
    return [(w._version + _changes[id(w)], w.data_ptr()) for w in weights]


@cache
def count_hidden_changes() -> None:
    """A fused optimizer changes weights without counting it, and a norm its statistics."""

    def count_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        _changes.update(id(w) for group in optimizer.param_groups for w in group["params"])

    def train(norm: Any, mode: bool = True) -> Any:
        if norm.training != mode:
            _changes.update(map(id, norm.buffers()))
        return torch.nn.Module.train(norm, mode)

    register_optimizer_step_post_hook(count_step)
    switch.install(lambda: patch.object(torch.nn.modules.batchnorm._NormBase, "train", train))
