"""The steps of FastSpeech 2 that loop over the batch, or branch on the number of frames."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..._compat import check_size
from .adapter import Adapter, Branch, function_behind


def of_layers(kinds: Iterable[type]) -> Iterator[Adapter | Branch]:
    own = [kind for kind in kinds if kind.__module__.startswith("transformers.")]
    for module in {sys.modules[kind.__module__] for kind in own}:
        if function_behind(vars(module).get("length_regulator")):
            yield Adapter(module, "length_regulator", _stretched)
            tables = (vars(kind).get("extend_pos_enc") for kind in own)
            yield from (Branch(function, lambda *_: False) for function in tables if function)


def _stretched(
    encoded_embeddings: Tensor, duration_labels: Tensor, speaking_speed: float = 1
) -> Tensor:
    """Each step as often as its duration says, and zeros after a row's last."""
    x, durations = encoded_embeddings, duration_labels
    if speaking_speed != 1:
        durations = torch.round(durations.float() * speaking_speed).long()
    durations.copy_(durations.where(durations.sum() != 0, 1))
    ends = durations.cumsum(1)
    longest: Any = ends[:, -1].max().item()
    check_size(longest >= 1)
    frames = torch.arange(longest, device=x.device)
    steps = (frames[:, None] >= ends[:, None]).sum(2) % x.shape[1]
    repeated = x.gather(1, steps[..., None].expand(-1, -1, x.shape[2]))
    return repeated.where((frames < ends[:, -1:])[..., None], 0).float()
