"""Lining up two lists of steps, as `diff` lines up two texts, and sharing what they have in common.

Any pairing gives the right answer, because a shared step takes each operand from the trace that is
being taken. A better pairing only leaves less under a condition.
"""

from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

import sympy
import torch

from ..._compat import Where, pytree
from ...capture.steps import CannotShare, Either, Step, arguments
from ...graph.nodes import tensors_of, traced
from ...shapes.regions import Region

aten = torch.ops.aten

_PADS = {aten.constant_pad_nd, aten._pad_circular, aten.reflection_pad1d, aten.reflection_pad2d}
_PADS |= {aten.reflection_pad3d, aten.replication_pad1d, aten.replication_pad2d}
_PADS |= {aten.replication_pad3d}
_TO_A_SHAPE = {aten.expand, aten.view, aten._unsafe_view, aten.reshape, aten._reshape_copy}


class Merger:
    def __init__(self, trace: int, here: Region, later: Region) -> None:
        """`here` is the region of one trace, and `later` that of the traces after it."""
        self._trace, self._here, self._later = trace, here, later
        self._steps: list[Step] = []
        self._merged: dict[Step, Step] = {}
        self._joins: dict[tuple[Step, Step], Step] = {}

    def merge(self, ours: Sequence[Step], theirs: Sequence[Step]) -> list[Step]:
        our_keys, their_keys = ([_key(step) for step in steps[:-1]] for steps in (ours, theirs))
        matcher = SequenceMatcher(None, our_keys, their_keys, autojunk=False)
        for tag, a_start, a_end, b_start, b_end in matcher.get_opcodes():
            a_run, b_run = ours[a_start:a_end], theirs[b_start:b_end]
            if tag != "equal":
                self._keep_apart(*a_run, *b_run)
                continue
            for a, b in zip(a_run, b_run, strict=True):
                self._share(a, b) if self._can_share(a, b) else self._keep_apart(a, b)
        a, b = ours[-1], theirs[-1]
        if list(map(_kind, a.operands)) != list(map(_kind, b.operands)) or not self._can_share(
            a, b
        ):
            raise CannotShare("the outputs differ in rank, dtype or kind")
        self._share(a, b)
        return self._steps

    def _now(self, operand: Any) -> Any:
        return self._merged.get(operand, operand) if isinstance(operand, Step) else operand

    def _add(self, step: Step) -> Step:
        self._steps.append(step)
        return step

    def _keep_apart(self, *steps: Step) -> None:
        for step in steps:
            operands = list(map(self._now, step.operands))
            if step.node.target is aten.clone.default and not isinstance(step, Either):
                self._merged[step] = operands[0]  # Whether PyTorch copies depends on strides.
            else:
                self._merged[step] = self._add(replace(step, operands=operands))

    def _can_share(self, a: Step, b: Step) -> bool:
        for x, y in zip(map(self._now, a.operands), map(self._now, b.operands), strict=True):
            if isinstance(x, Step) and x is not y and not isinstance(traced(x.node), torch.Tensor):
                return False
            # Two plain numbers may be axes or strides, which no converter takes as formulas.
            if isinstance(x, sympy.Basic) and self._one_formula(x, y) is None:
                is_size = x.is_integer and y.is_integer and (x.free_symbols or y.free_symbols)
                if not is_size:
                    return False
        return True

    def _share(self, a: Step, b: Step) -> None:
        operands = list(map(self._either, map(self._now, a.operands), map(self._now, b.operands)))
        shared = Step(a.node, operands, self._shapes(a.shapes, b.shapes))
        self._merged[a] = self._merged[b] = self._add(shared)

    def _either(self, x: Any, y: Any) -> Any:
        if isinstance(x, sympy.Basic):
            formula = self._one_formula(x, y)
            return Where(self._here.condition, x, y) if formula is None else formula
        if not isinstance(x, Step) or x is y:
            return x
        if (x, y) not in self._joins:
            shapes = self._shapes(x.shapes, y.shapes)
            either = Either(x.node, [x, y], shapes, trace=self._trace)
            self._joins[x, y] = self._with_no_choice(x, y) or self._add(either)
        return self._joins[x, y]

    def _with_no_choice(self, x: Step, y: Step) -> Step | None:
        """If one trace only pads or crops what the other has, the other does so too, by nothing."""
        if x is y:
            return x
        for step, is_ours in ((x, True), (y, False)):
            other = y if is_ours else x
            if (idle := _idle_operands(step, other)) is None:
                continue
            source = step.operands[0]
            if inner := self._with_no_choice(*((source, y) if is_ours else (x, source))):
                pairs = (step.operands[1:], idle) if is_ours else (idle, step.operands[1:])
                operands = [inner, *map(self._either, *pairs)]
                return self._add(Step(step.node, operands, self._shapes(x.shapes, y.shapes)))
        return None

    def _one_formula(self, x: sympy.Basic, y: sympy.Basic) -> sympy.Basic | None:
        return x if self._later.agree(x, y) else y if self._here.agree(x, y) else None

    def _shapes(self, ours: Any, theirs: Any) -> list[list[sympy.Expr]]:
        return [list(map(self._either, x, y)) for x, y in zip(ours, theirs, strict=True)]


def _idle_operands(step: Step, other: Step) -> list[Any] | None:
    """Arguments, after the first, with which `step` would leave `other` as it is."""
    operator = getattr(step.node.target, "overloadpacket", None)
    if isinstance(step, Either) or not step.sources or _kind(step.sources[0]) != _kind(other):
        return None
    (_, *args), kwargs = arguments(step, step.operands)
    zero = sympy.Integer(0)
    if operator in _PADS:
        args[0] = [zero] * len(args[0])
    elif operator in _TO_A_SHAPE and not any(n == -1 for n in args[0]):
        args[0] = other.shapes[0]
    elif operator is aten.slice and args[3:] in ([], [1]) and args:
        ends = zero, other.shapes[0][int(args[0])]
        args[1:3] = [
            None if old is None else new for old, new in zip(args[1:3], ends, strict=False)
        ]
    else:
        return None
    return None if step.sources[1:] else pytree.tree_leaves((args, kwargs))


def _kind(operand: Any) -> object:
    if isinstance(operand, Step):
        return tuple((x.dtype, x.ndim) for x in tensors_of(operand.node))
    return "formula" if isinstance(operand, sympy.Basic) else repr(operand)


def _key(step: Step) -> object:
    """Steps with one key can be one step. A weight stays a constant of its layer."""
    if isinstance(step, Either):
        return step
    operands = (
        x if isinstance(x, Step) and x.weight is not None else _kind(x) for x in step.operands
    )
    return step.node.target, _kind(step), *step.node.kwargs, *operands
