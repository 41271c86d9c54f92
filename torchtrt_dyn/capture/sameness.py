"""Proving that one trace does all that another does, wherever the other is right."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch

from ..graph.nodes import tensors_of
from ..shapes.regions import Region
from .steps import Step

aten = torch.ops.aten

# These do nothing if they keep the shape, and PyTorch may then leave them out.
_RESHAPING = aten.slice.Tensor, aten.expand.default, aten.view.default, aten.reshape.default
_PADS = aten.pad.default, aten.constant_pad_nd.default


def serves(first: Sequence[Step], other: Sequence[Step], region: Region) -> bool:
    """Step by step and in order, so writes in place are compared too."""
    same: dict[Step, Step] = {}
    ours, theirs = (_working(steps, region, same) for steps in (first, other))

    def agree(a: Any, b: Any) -> bool:
        if isinstance(a, Step) and isinstance(b, Step):
            return _root(a, same) is _root(b, same)
        if isinstance(a, sympy.Basic) and isinstance(b, sympy.Basic):
            return region.agree(a, b)
        return repr(a) == repr(b) and not isinstance(a, Step)

    for a, b in zip(ours, theirs, strict=False):
        if _outline(a) != _outline(b) or not _same_shapes(a, b, region):
            return False
        if not all(map(agree, a.operands, b.operands)):
            return False
        same[b] = a
    return len(ours) == len(theirs)


def _outline(step: Step) -> object:
    dtypes = [x.dtype for x in tensors_of(step.node)] if step.node.op != "output" else ()
    return step.node.target, len(step.operands), list(step.node.kwargs), dtypes


def _working(steps: Sequence[Step], region: Region, same: dict[Step, Step]) -> list[Step]:
    for step in steps:
        is_pad = step.node.target in _PADS and _pads_by_nothing(step, region)
        if is_pad or (
            step.node.target in _RESHAPING and _same_shapes(step, step.operands[0], region)
        ):
            same[step] = step.operands[0]
    return [step for step in steps if step not in same]


def _pads_by_nothing(step: Step, region: Region) -> bool:
    amounts: Any = step.node.args[1]
    given = step.operands[1 : 1 + len(amounts)]
    return all(isinstance(n, sympy.Basic) and region.agree(n, sympy.S.Zero) for n in given)


def _root(step: Step, same: dict[Step, Step]) -> Step:
    while step in same:
        step = same[step]
    return step


def _same_shapes(a: Step, b: Step, region: Region) -> bool:
    return list(map(len, a.shapes)) == list(map(len, b.shapes)) and all(
        all(map(region.agree, x, y)) for x, y in zip(a.shapes, b.shapes, strict=True)
    )
