"""Whether the convolution or pooling after a pad can do that padding by itself."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import sympy
import torch
from torch.fx import Node

from ..graph.nodes import arguments, expression_of, tensors_of, traced
from .evaluation import evaluate_expression, grid
from .intervals import Span
from .ranges import profile_of
from .sliding import Mode, Slide, Sliding, sliding_of

aten = torch.ops.aten


Ends: TypeAlias = frozenset[tuple[sympy.Symbol, Span]]


class _Options(NamedTuple):
    """The ways to get an axis's windows with no pad."""

    explicit: Slide | None = None
    same: frozenset[Mode] = frozenset()
    varies: bool = False


def is_pad(value: object) -> bool:
    return isinstance(value, Node) and value.target is aten.constant_pad_nd.default


def folded_sliding(pad: Node, user: Node) -> Sliding | None:
    """The window that gives `user`'s result from what `pad` pads, at every size in the ranges."""
    sliding = sliding_of(user)
    if sliding is None or not is_pad(pad) or user.all_input_nodes[0] is not pad:
        return None
    given, rank = arguments(pad), len(sliding.slides)
    examples = tensors_of(given["input"])
    amounts: list[Any] = [*map(traced, given["pad"]), *[0] * 2 * rank]
    is_spatial = all(isinstance(n, int) and n == 0 for n in amounts[2 * rank :])
    is_traced = examples and all(isinstance(n, int | torch.SymInt) for n in amounts)
    if not (is_spatial and is_traced and given["value"] == sliding.outside):
        return None
    before, after = amounts[: 2 * rank][-2::-2], amounts[: 2 * rank][::-2]
    axes = zip(sliding.slides, examples[0].shape[-rank:], before, after, strict=True)
    options = [
        _options(slide, frozenset(profile.items()), *map(expression_of, sizes))
        if (profile := profile_of(*sizes)) is not None
        else _Options()
        for slide, *sizes in axes
    ]

    if any(option.varies for option in options):
        for mode in (Mode.SAME_UPPER, Mode.SAME_LOWER):
            if all(mode in option.same for option in options):
                bare = tuple(replace(slide, before=0, after=0) for slide in sliding.slides)
                return replace(sliding, slides=bare, mode=mode)
    slides = tuple(option.explicit for option in options if option.explicit)
    # TensorRT refuses to pool a window that holds nothing but padding.
    is_too_wide = any(max(slide.before, slide.after) >= slide.kernel for slide in slides)
    if len(slides) < rank or (is_too_wide and user.target is not aten.convolution.default):
        return None
    return replace(sliding, slides=slides)


@lru_cache(maxsize=1024)  # Torch-TensorRT asks about each node many times.
def _options(slide: Slide, ends: Ends, *sizes: sympy.Expr) -> _Options:
    if (values := grid({symbol: span[::2] for symbol, span in ends})) is None:
        return _Options()
    points = np.broadcast_arrays(*(evaluate_expression(size, values) for size in sizes))
    n, before, after = (np.atleast_1d(x)[np.atleast_1d(points[0]) > 0] for x in points)
    if not n.size or min(before.min(), after.min()) < 0:
        return _Options()
    before, after = before + slide.before, after + slide.after

    def gives_the_same_windows(first: object, last: object) -> bool:
        counts = (
            (n + a + b - slide.reach) // slide.stride for a, b in ((before, after), (first, last))
        )
        return bool(np.all(before == first)) and np.array_equal(*counts)

    # More padding at the end changes nothing, until another window fits.
    widest = replace(slide, before=int(before.max()), after=int(after.max()))
    # TensorRT's formula. Its documentation does not say what becomes of a negative total.
    total = (n - 1) // slide.stride * slide.stride + slide.reach - n
    halves = {Mode.SAME_UPPER: total // 2, Mode.SAME_LOWER: total - total // 2}
    return _Options(
        widest if gives_the_same_windows(widest.before, widest.after) else None,
        frozenset(
            mode
            for mode, first in halves.items()
            if total.min() >= 0 and gives_the_same_windows(first, total - first)
        ),
        bool(np.ptp(before) or np.ptp(after)),
    )
