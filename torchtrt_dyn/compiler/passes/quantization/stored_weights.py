"""Reading a weight that a graph computes from 8-bit levels, whichever library wrote the steps."""

from dataclasses import dataclass, replace
from math import gcd
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ....graph.constants import value_of
from ....graph.families import CASTS, MOVES, name_of
from ....graph.nodes import arguments, traced
from ....network.formats import FP8, Format

NARROW = torch.int8, torch.uint8, FP8.held_as


@dataclass(frozen=True)
class Stored:
    """The weight is `levels * scale + offset`, and the last two broadcast."""

    levels: Tensor
    scale: Tensor
    offset: Tensor
    outer: Tensor | None = None  # Where the scales are themselves fp8 levels, their own scale.

    def runs(self) -> list[int]:
        """Along each axis, the length of the blocks that have one scale and one offset."""
        lengths = list(self.levels.shape)
        for x in (self.scale, self.offset):
            for axis in range(-x.ndim, 0):
                if x.shape[axis] > 1:
                    changes = x.diff(dim=axis).ne(0).movedim(axis, 0).reshape(x.shape[axis] - 1, -1)
                    places = changes.any(1).nonzero().flatten() + 1
                    lengths[axis] = gcd(lengths[axis], *places.tolist())
        return lengths

    def within(self, format: Format) -> "Stored | None":
        """With integer levels that the format has, a positive scale, and if it can be no offset."""
        sign = self.scale.sign()
        levels, scale = self.levels * sign, self.scale.abs() + (sign == 0)
        zero = (-self.offset / scale).round()
        is_level = torch.allclose(-zero * scale, self.offset, rtol=1e-6, atol=0)
        for shift in ([zero] if is_level else []) + [0, -format.low]:
            if format.low <= (levels - shift).min() and (levels - shift).max() <= format.high:
                offset = scale.new_zeros(()) if shift is zero else self.offset + shift * scale
                return Stored((levels - shift).to(format.held_as), scale, offset)
        return None


def stored_weight(node: Any) -> Stored | None:
    """`node` is a constant, or a number."""
    if not (isinstance(node, Node) and isinstance(example := traced(node), Tensor)):
        return None
    if example.dtype in NARROW:
        levels = value_of(node)
        one = torch.ones((), device=levels.device)
        return Stored(levels, one, one * 0)
    name = name_of(node)
    if name in ("mul", "div", "add", "sub"):
        return _computed(node, name)
    is_exact_cast = name in CASTS and example.is_floating_point()
    if not (is_exact_cast or name in MOVES) or not (weight := stored_weight(node.args[0])):
        return None
    return weight if is_exact_cast else _moved(node, weight)


def _moved(node: Any, weight: Stored) -> Stored:
    rest, options = value_of(node.args[1:]), value_of(node.kwargs)

    def move(x: Tensor) -> Any:
        return node.target(x.expand(weight.levels.shape).contiguous(), *rest, **options)

    def compactly(x: Tensor) -> Tensor:
        if x.numel() == 1:
            return x.reshape(())
        x = torch.as_tensor(move(x))
        for axis in range(x.ndim):
            first = x.narrow(axis, 0, min(x.shape[axis], 1))
            x = first.clone() if (x == first).all() else x
        return x

    levels = move(weight.levels.view(torch.int8)).view(weight.levels.dtype)  # fp8 has few kernels.
    return Stored(levels, compactly(weight.scale), compactly(weight.offset), weight.outer)


def _computed(node: Node, name: str) -> Stored | None:
    given = arguments(node)
    if given.get("rounding_mode") or given.get("alpha", 1) != 1:
        return None
    pair: Any = node.args[:2]
    for whole, other in (pair, pair[::-1]) if name in ("mul", "add") else (pair,):
        is_whole = getattr(traced(whole), "shape", None) == traced(node).shape
        if is_whole and (weight := stored_weight(whole)):
            x = torch.as_tensor(value_of(other), device=weight.levels.device).float()
            if name in ("add", "sub"):
                return replace(weight, offset=weight.offset + (x if name == "add" else -x))
            x = x if name == "mul" else 1 / x
            offset = weight.offset * x if weight.offset.any() else weight.offset
            return Stored(weight.levels, weight.scale * x, offset, _outer_scale(other))
    return None


def _outer_scale(node: Any) -> Tensor | None:
    scales = stored_weight(node)
    is_fp8 = scales and scales.levels.dtype == FP8.held_as and not scales.offset.any()
    return scales.scale.reshape(()) if scales and is_fp8 and scales.scale.numel() == 1 else None
