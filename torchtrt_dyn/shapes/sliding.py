"""The window of a convolution or a pooling, and the padding that its layer can do by itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, TypeAlias

import torch
from torch.fx import Node

from .._compat import trt
from ..graph.nodes import arguments, is_dynamic, tensors_of
from .dim import Size, ceil_divide

aten = torch.ops.aten
Mode: TypeAlias = trt.PaddingMode

AVERAGE_POOLS: dict[Any, int] = {
    aten.avg_pool1d.default: 1,
    aten.avg_pool2d.default: 2,
    aten.avg_pool3d.default: 3,
}
MAX_POOLS: dict[Any, int] = {
    aten.max_pool1d.default: 1,
    aten.max_pool2d.default: 2,
    aten.max_pool3d.default: 3,
}


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def after_in_ceil_mode(self) -> int:
        """One more window fits if it starts inside the tensor."""
        return min(self.after + self.stride, self.reach) - 1


@dataclass(frozen=True)
class Sliding:
    slides: tuple[Slide, ...]
    # What the window reads outside its tensor, or None if that is no fixed value.
    outside: float | None
    mode: Mode = Mode.EXPLICIT_ROUND_DOWN

    def along_each_axis(self, field: str) -> tuple[int, ...]:
        return tuple(getattr(slide, field) for slide in self.slides)

    def counts(self, lengths: Sequence[Size]) -> list[Size]:
        """How often the window fits along each axis."""
        return [
            (n + slide.before + slide.after - slide.reach) // slide.stride + 1
            if self.mode == Mode.EXPLICIT_ROUND_DOWN
            else ceil_divide(n, slide.stride)
            for n, slide in zip(lengths, self.slides, strict=True)
        ]

    def at_least_2d(self) -> "Sliding":
        """TensorRT has no 1-D windows."""
        still = [Slide(1, 1, 1, 0, 0)] * (2 - len(self.slides))
        return replace(self, slides=(*self.slides, *still))


def sliding_of(node: Node) -> Sliding | None:
    """None unless one of TensorRT's layers computes `node`."""
    if node.target is aten.convolution.default:
        return _of_convolution(node)
    rank = (AVERAGE_POOLS | MAX_POOLS).get(node.target)
    return None if rank is None else _of_pooling(node, rank)


def _of_convolution(node: Node) -> Sliding | None:
    given = arguments(node)
    weights = tensors_of(given["weight"])
    steps = [given[name] for name in ("stride", "dilation", "padding")]
    is_fixed = weights and not is_dynamic([weights, steps, given["groups"]])
    if given["transposed"] or not is_fixed or given["weight"] is given["input"]:
        return None
    return Sliding(_slides(weights[0].ndim - 2, weights[0].shape[2:], *steps), 0)


def slides_of_pooling(node: Node, rank: int) -> tuple[Slide, ...]:
    given = arguments(node)
    kernel, dilation = given["kernel_size"], given.get("dilation", 1)
    return _slides(rank, kernel, given["stride"] or kernel, dilation, given["padding"])


def _of_pooling(node: Node, rank: int) -> Sliding | None:
    given = arguments(node)
    if given.get("divisor_override") or len(node.all_input_nodes) > 1:
        return None
    slides = slides_of_pooling(node, rank)
    is_padded = any(slide.before for slide in slides)
    is_average = node.target in AVERAGE_POOLS
    counts_padding = is_average and given["count_include_pad"] and is_padded
    if any(slide.dilation != 1 for slide in slides) or (given["ceil_mode"] and counts_padding):
        return None
    if given["ceil_mode"]:
        # The last window ignores what it overhangs.
        return Sliding(tuple(replace(s, after=s.after_in_ceil_mode) for s in slides), None)
    if is_average:
        return Sliding(slides, 0 if counts_padding or not is_padded else None)
    return Sliding(slides, -inf)


def _slides(rank: int, *settings: int | Sequence[int]) -> tuple[Slide, ...]:
    """From kernel, stride, dilation and padding. One value of each may stand for all axes."""
    per_axis = zip(*((_flat([setting]) * rank)[:rank] for setting in settings), strict=True)
    return tuple(Slide(k, s, d, p, p) for k, s, d, p in per_axis)


def _flat(settings: Sequence[int | Sequence[int]]) -> list[int]:
    return [n for s in settings for n in (s if isinstance(s, Sequence) else [s])]
