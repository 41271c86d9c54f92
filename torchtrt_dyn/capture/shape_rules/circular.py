"""Shape inference for circular padding that does not narrow the sizes that a graph is valid for."""

from collections.abc import Sequence
from typing import Any

import torch

from ..._compat import check_size
from .overriding import is_shape_inference


def pad_circular(x: torch.Tensor, pad: Sequence[int]) -> Any:
    """PyTorch's kernel asks whether each amount is negative, 0 or 1, and records each answer.

    Export then rejects a range such as `-w % 4`, and `torch.compile` builds an engine per answer.
    """
    is_well_formed = len(pad) % 2 == 0 and x.ndim - len(pad) // 2 in (1, 2)
    if not (is_shape_inference(x) and is_well_formed):
        return NotImplemented
    for axis, before, after in zip(range(-1, -x.ndim, -1), pad[::2], pad[1::2], strict=False):
        n = x.shape[axis]
        for amount in (before, after):
            check_size(amount <= n, lambda: "circular padding cannot wrap more than once")
        kept = n + torch.sym_min(before, 0) + torch.sym_min(after, 0)
        positions = torch.arange(before + n + after, device=x.device) - torch.sym_max(before, 0)
        x = x.index_select(axis, torch.remainder(positions, kept) + torch.sym_max(-before, 0))
    return x
