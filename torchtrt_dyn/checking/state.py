"""What a compiled module carries from one call to the next."""

from typing import Any

import torch

from ..compiler.interface import binding_name
from ..compiler.writes import BUFFER
from ..graph.copies import copied_into
from .parts import choices_of


class State:
    """The module is given buffers of its own, so the user's stay as they are."""

    def __init__(self, compiled: Any) -> None:
        self.inputs: dict[str, int] = {}  # Those that are written, and their places.
        self.buffers: dict[str, torch.Tensor] = {}
        self.paths: dict[str, str] = {}  # Of each buffer in the model.
        self.first_values: dict[str, torch.Tensor] = {}
        for module in choices_of(compiled) if compiled else ():
            inputs = list(module.graph.find_nodes(op="placeholder"))
            for target in copied_into(module.graph):
                name = binding_name(target)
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
