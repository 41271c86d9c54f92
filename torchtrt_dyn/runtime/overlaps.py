"""Inputs that share memory. An engine reads all of them before any write reaches them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ..errors import EngineError
from .input_check import Place, fetch


def first_overlap(tensors: Sequence[Any], written: Iterable[int]) -> tuple[int, int] | None:
    """The place of a written tensor, and that of another with which it shares an element."""
    sharing = defaultdict(list)
    for place, x in enumerate(tensors):
        if isinstance(x, torch.Tensor) and x.numel():
            sharing[x.untyped_storage().data_ptr()].append(place)
    for place in written:
        for other in sharing[tensors[place].untyped_storage().data_ptr()]:
            if other != place and np.shares_memory(
                _layout(tensors[place]), _layout(tensors[other])
            ):
                return place, other
    return None


def _layout(x: torch.Tensor) -> Any:
    """An array at the tensor's address, which may be a GPU's. Only its strides are read."""
    interface = {
        "data": (x.data_ptr(), True),
        "shape": tuple(x.shape),
        "strides": tuple(stride * x.itemsize for stride in x.stride()),
        "typestr": f"|V{x.itemsize}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


class RefusingOverlaps:
    """A hook that runs before an exported model's compiled module."""

    def __init__(self, places: Sequence[Place], written: Sequence[int]) -> None:
        self._places, self._written = places, written

    def __call__(self, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if torch.compiler.is_compiling():  # Saving traces the module.
            return
        buffers = module._buffers
        tensors = [*fetch(self._places, args, kwargs), *buffers.values()]
        memories = [x.untyped_storage().data_ptr() for x in tensors if isinstance(x, torch.Tensor)]
        if len(set(memories)) == len(memories):
            return
        written = [*self._written, *range(len(self._places), len(tensors))]
        if pair := first_overlap(tensors, written):
            names = [*(place[1] for place in self._places), *buffers]
            raise EngineError(
                "The model writes to {}, which shares memory with {}. The engine would not see "
                "that write under the other name, so pass a copy.".format(*(names[i] for i in pair))
            )
