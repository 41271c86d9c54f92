"""PyTorch's loop operators, and the closed form of an associative scan."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._compat import pytree
from ..shapes.intervals import INT32, traced_interval

SCAN, WHILE_LOOP = torch.ops.higher_order.scan, torch.ops.higher_order.while_loop


ASSOCIATIVE_SCAN = torch.ops.higher_order.associative_scan


def by_doubling(combine: Callable[..., Any], leaves: Sequence[Tensor]) -> Sequence[Tensor]:
    """Each row combined with all before it. The reach doubles until it spans the longest axis."""
    n: Any = leaves[0].shape[0]
    here = torch.arange(n, device=leaves[0].device)
    most = n if isinstance(n, int) else traced_interval(n, INT32).upper
    for reach in (2**step for step in range(max(most - 1, 0).bit_length())):
        earlier = (here - reach).clamp(min=0)
        combined = pytree.tree_leaves(combine(*(x[earlier] for x in leaves), *leaves))
        leaves = [
            new.where((here >= reach).reshape(n, *[1] * (old.ndim - 1)), old)
            for new, old in zip(combined, leaves, strict=True)
        ]
    return leaves


MOST_UNROLLED = 8  # Rows of a matrix that are eliminated with no loop.
