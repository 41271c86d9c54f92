"""Reading a layer back from TensorRT, and the table of evaluators."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, wraps
from typing import Any, TypeVar

import numpy as np
import torch

from .... import switch
from ...._compat import trt
from ....errors import EngineError, NotVerifiedError
from ....network.dtypes import TO_TORCH
from ....network.formats import BY_TYPE
from .settings import is_idle

Evaluator = TypeVar("Evaluator", bound=Callable[..., Any])
Choice = TypeVar("Choice")

EVALUATORS: dict[str, Callable[..., Any]] = {}

_DTYPES = TO_TORCH | {kind: format.held_as for kind, format in BY_TYPE.items()}

# LayerType.TOPK belongs to ITopKLayer, and so on. Reading through the wrong class is a segfault.
_CLASSES = {name[1:-5].upper(): getattr(trt, name) for name in dir(trt) if name.endswith("Layer")}
_ALIASES = {"CONDITIONAL_INPUT": "IFCONDITIONALINPUT", "CONDITIONAL_OUTPUT": "IFCONDITIONALOUTPUT"}
_BOUNDARIES = dict.fromkeys(("TRIP_LIMIT", "ITERATOR", "RECURRENCE", "LOOP_OUTPUT"), "loop")
_BOUNDARIES |= dict.fromkeys(("CONDITION", *_ALIASES), "conditional")


class Layer:
    """One layer. Attributes that are not defined here are TensorRT's own."""

    def __init__(self, layer: trt.ILayer, recorded: Mapping[str, torch.Tensor]) -> None:
        self.type_name: str = layer.type.name
        if self.type_name in (*EVALUATORS, *_BOUNDARIES):
            name = _ALIASES.get(self.type_name, self.type_name.replace("_", ""))
            layer.__class__ = _CLASSES[name]
        # The loop or conditional that this layer is a boundary of.
        owner = _BOUNDARIES.get(self.type_name)
        self.block: object = owner and getattr(layer, owner)
        self._layer: Any = layer
        self._recorded = recorded
        self.inputs = [layer.get_input(i) for i in range(layer.num_inputs)]
        self.outputs = [layer.get_output(i) for i in range(layer.num_outputs)]

    def __getattr__(self, name: str) -> Any:
        # A built network no longer changes, and asking TensorRT costs more than most layers do.
        return vars(self).setdefault(name, getattr(self._layer, name))

    @cached_property
    def inferred(self) -> list[tuple[tuple[int, ...], torch.dtype | None]]:
        """The shape and dtype that the builder found for each output."""
        return [(tuple(tensor.shape), _DTYPES.get(tensor.dtype)) for tensor in self.outputs]

    @property
    def is_a_peers(self) -> bool:
        """Stock and NVIDIA's parser go beyond TensorRT's documents, and are not held to them."""
        return not (switch.is_on() and self.name.startswith("["))

    @cached_property
    def dtype(self) -> torch.dtype:
        return self.choose(self.outputs[0].dtype, {t.name: dtype for t, dtype in _DTYPES.items()})

    def refuse_unread_settings(self) -> None:
        """After its evaluation. A setting that it ignored must be one that changes nothing."""
        if "_is_fully_read" in vars(self):
            return
        for name in _settings_of(self._layer.__class__) - vars(self).keys():
            if not is_idle(self._layer, self.type_name, name):
                raise NotVerifiedError(f"the CPU evaluation ignores {name}, in {self.name}")
        self._is_fully_read = True

    def sizes(self, attribute: str, dynamic: torch.Tensor | None) -> list[int]:
        """A list of integers that a layer takes either as an attribute or as an input."""
        sizes: list[int] = list(getattr(self, attribute)) if dynamic is None else dynamic.tolist()
        return sizes

    def read_weights(self, attribute: str, role: str) -> torch.Tensor | None:
        """Flat weights, or None where there are none."""
        weights = getattr(self, attribute)
        if not weights.size:
            return None
        if isinstance(weights, np.ndarray):
            return torch.from_numpy(weights)
        # NumPy has no bf16, fp8 or 4 bits, so TensorRT cannot hand these back. They were noted.
        if (noted := self._recorded.get(f"{self.name} {role}")) is None:
            raise NotVerifiedError(f"the weights of {self.name} cannot be read back")
        flat, format = noted.detach().flatten(), BY_TYPE.get(weights.dtype)
        return format.unpacked(flat) if format else flat

    def choose(self, setting: Any, options: Mapping[str, Choice]) -> Choice:
        """Look up one of TensorRT's enum values by name."""
        if (name := setting.name) not in options:
            raise NotVerifiedError(f"the CPU evaluation lacks {setting} in {self.name}")
        return options[name]


@cache
def _settings_of(kind: type) -> set[str]:
    members = {name: getattr(kind, name) for name in dir(kind) if not hasattr(trt.ILayer, name)}
    return {name for name, member in members.items() if getattr(member, "fset", None)}


def evaluates(*kinds: str) -> Callable[[Evaluator], Evaluator]:
    """Register `function(layer, *inputs)`, where an input that is not set is None."""

    def register(function: Evaluator) -> Evaluator:
        EVALUATORS.update(dict.fromkeys(kinds, function))
        return function

    return register


def in_float32(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """Compute in float32 and round once, as the GPU's accumulators do."""

    @wraps(function)
    def widened(layer: Layer, *inputs: torch.Tensor | None) -> torch.Tensor:
        wide = (x.float() if x is not None and x.is_floating_point() else x for x in inputs)
        return function(layer, *wide).to(layer.dtype)

    return widened


def require(condition: object, message: str) -> None:
    if not condition:
        raise EngineError(message)


def axes_in(mask: int) -> list[int]:
    return [axis for axis in range(mask.bit_length()) if mask >> axis & 1]
