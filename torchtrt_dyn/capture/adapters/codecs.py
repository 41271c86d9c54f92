"""A form of EnCodec's padding that holds at any length, where transformers' own branches on it."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F

from ..._compat import statically_known_true
from .adapter import Adapter


def of_layers(kinds: Iterable[type]) -> Iterator[Adapter]:
    """Mimi and other codecs have copies of the function."""
    for kind in kinds:
        if kind.__module__.startswith("transformers.") and "_pad1d" in vars(kind):
            yield Adapter(kind, "_pad1d", _pad)


def _pad(x: torch.Tensor, paddings: Any, mode: str = "zero", value: float = 0.0) -> torch.Tensor:
    """Zeros lengthen a signal that is too short to reflect, and are cut off again."""
    amounts: list[Any] = [n.item() if isinstance(n, torch.Tensor) else n for n in paddings]
    lacking: Any = [
        n + 1 - x.shape[-1] for n in amounts if not statically_known_true(n < x.shape[-1])
    ]
    if mode != "reflect" or not lacking:
        return F.pad(x, amounts, mode, value)
    extra: Any = reduce(torch.sym_max, [0, *lacking])
    return F.pad(F.pad(F.pad(x, (0, extra)), amounts, mode), (0, -extra))
