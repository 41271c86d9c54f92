"""Other libraries' functions that cannot be traced, replaced while a model that uses them is."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from . import (
    codecs,
    detectors,
    durations,
    packed_images,
    packed_sequences,
    recurrences,
    same_padding,
    short_cuts,
    sliding_windows,
    whole_patches,
)
from .adapter import Adapter, Branch

_FAMILIES: list[Any] = [codecs, detectors, durations, packed_images, packed_sequences, recurrences]
_FAMILIES += [same_padding, short_cuts, sliding_windows, whole_patches]


def adapters_for(model: torch.nn.Module) -> list[Adapter | Branch]:
    kinds = {kind for module in model.modules() for kind in type(module).__mro__}
    return [adapter for family in _FAMILIES for adapter in family.of_layers(kinds)]


@contextmanager
def adapting(model: torch.nn.Module, on_use: Callable[[], object]) -> Iterator[None]:
    with ExitStack() as stack:
        for adapter in adapters_for(model):
            stack.enter_context(adapter.applied(on_use))
        yield
