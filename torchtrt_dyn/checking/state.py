"""What a compiled module carries from one call to the next."""

from typing import Any

import torch
from torch.fx import Node

from ..compiler.interface import binding_name
from ..compiler.writes import BUFFER
from .parts import choices_of

aten = torch.ops.aten


class State:
    """The module is given buffers of its own, so the user's stay as they are."""

    def __init__(self, compiled: Any) -> None:
        self.inputs: dict[str, int] = {}  # Those that are written, and their places.
        self.buffers: dict[str, torch.Tensor] = {}
        self.paths: dict[str, str] = {}  # Of each buffer in the model.
        self.first_values: dict[str, torch.Tensor] = {}
        for module in choices_of(compiled) if compiled else ():
            inputs = list(module.graph.find_nodes(op="placeholder"))
            for copy in module.graph.find_nodes(op="call_function", target=aten.copy_.default):
                name = binding_name(target := _behind_detach(copy.args[0]))
                if BUFFER not in target.meta.get("custom", {}):
                    self.inputs[name] = inputs.index(target)
                    continue
                self.paths[name] = target.meta["custom"][BUFFER]
                first = getattr(module, str(target.target))
                self.first_values.setdefault(name, first.clone())
                setattr(module, str(target.target), self.buffers.setdefault(name, first.clone()))

    def __bool__(self) -> bool:
        return bool(self.inputs or self.buffers)

    def reset(self) -> None:
        for name, buffer in self.buffers.items():
            buffer.copy_(self.first_values[name])


def _behind_detach(node: Any) -> Node:
    source: Node = node.args[0] if node.target is aten.detach.default else node
    return source
