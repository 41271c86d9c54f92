"""A form of EnCodec's padding that holds at any length, where transformers' own branches on it."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch.fx.experimental.symbolic_shapes import statically_known_true


def tracing_codecs() -> AbstractContextManager[object]:
    library = sys.modules.get("transformers.models.encodec.modeling_encodec")
    if not hasattr(layer := getattr(library, "EncodecConv1d", None), "_pad1d"):
        return nullcontext()
    return patch.object(layer, "_pad1d", staticmethod(_pad))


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
