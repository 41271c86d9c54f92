"""Padding with a mirror image, on any axis."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._compat import statically_known_true
from .arguments import choice, require


def mirror_pad(x: Tensor, pad: Sequence[int], mode: str = "reflect") -> Tensor:
    """TensorFlow's MirrorPad, with `pad` ordered as for `F.pad`. "symmetric" repeats the edge."""
    repeats_edge = choice("mode", mode, "reflect", "symmetric") == "symmetric"
    is_flat = isinstance(pad, Sequence) and not any(isinstance(p, Sequence | float) for p in pad)
    if not is_flat or len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ValueError(
            f"pad must be a flat list of (before, after) integers for at most {x.ndim} axes, "
            f"the last axis first, not {pad!r}"
        )
    for i in range(0, len(pad), 2):
        x = _mirror(x, x.ndim - 1 - i // 2, pad[i], pad[i + 1], int(repeats_edge))
    return x


def _mirror(x: Tensor, axis: int, before: int, after: int, edge: int) -> Tensor:
    if statically_known_true(before == 0) and statically_known_true(after == 0):
        return x
    n = x.shape[axis]
    widest = n - 1 + edge

    def message() -> str:
        return f"pad must be from 0 to {widest} on axis {axis} of length {n}, not {before, after}"

    for amount in (before, after):
        require(amount >= 0, message)
        require(amount <= widest, message)
    # Slices need their sizes only on the host, where arithmetic would copy them to the GPU.
    forwards = torch.arange(n, device=x.device)
    backwards = forwards.flip(0)
    unfolded = torch.cat([backwards.narrow(0, 0, widest), forwards, backwards[1 - edge :]])
    return x.index_select(axis, unfolded.narrow(0, widest - before, before + n + after))
