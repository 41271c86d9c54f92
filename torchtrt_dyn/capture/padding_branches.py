"""`if pad: x = F.pad(x, (0, pad))` is a branch whose two sides are one graph.

A model may have one at each of many stages, and every combination of them would need a trace. So a
branch on whether a remainder is 0 is first traced as taken, with no guard. A second trace, at a
size where it is not taken, must then come out as the same graph.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any
from unittest.mock import patch

import sympy
import torch

from .._compat import CeilToInt, FloorDiv, Mod, PythonMod, SymNode
from ..graph import frames
from ..shapes.input_sizes import InputSizes, Point
from ..shapes.judge import extremes
from ..shapes.ranges import profile_of
from ..shapes.regions import whole_point

frames.SYMBOLIC_NUMBERS.add(__file__)

Site = tuple[CodeType, int]  # A function and an instruction in it.
Taken = dict[Site, list[sympy.Basic]]  # The conditions that each has been asked.

_LARGEST_REMAINDER, _MOST_VISITS = 2**12, 256


@contextmanager
def taking_padding_branches(but: Callable[[Site], bool], taken: Taken) -> Iterator[None]:
    stock = SymNode.guard_bool

    def on_branch(node: SymNode, *args: Any) -> bool:
        if _asks_for_a_remainder(node) and (caller := frames.direct_caller()):
            site = caller.f_code, caller.f_lasti
            if not but(site):
                taken[site] = [*taken.pop(site, ()), node.expr]  # The latest comes last.
                if len(taken[site]) > _MOST_VISITS:
                    raise RecursionError(
                        "a `while` on a remainder ends only if it is a real branch"
                    )
                return True
        return stock(node, *args)

    with patch.object(SymNode, "guard_bool", on_branch):
        yield


def _asks_for_a_remainder(node: SymNode) -> bool:
    condition = node.expr
    is_strict = isinstance(condition, sympy.Ne | sympy.StrictGreaterThan | sympy.StrictLessThan)
    if not (is_strict and condition.has(Mod, PythonMod, FloorDiv, CeilToInt)):
        return False
    if (profile := profile_of(torch.SymBool(node))) is None:
        return False
    low, high = sorted(map(abs, ends := extremes(condition.lhs - condition.rhs, profile)))
    is_possible = isinstance(condition, sympy.Ne) or (ends[0] < 0) == (
        condition.lts == condition.lhs
    )
    return is_possible and low == 0 < high < _LARGEST_REMAINDER


def where_none_is_taken(
    sites: Collection[Site], taken: Taken, sizes: InputSizes, region: sympy.Basic
) -> Point | None:
    """A size at which each of `sites` is passed by at least once, and as often as can be."""
    point = None
    for site in sites:
        before = region
        for condition in dict.fromkeys(map(sizes.env.replace, taken[site])):
            if found := whole_point(sizes, region & ~condition, at_least=2):
                point, region = found, region & ~condition
                before = sympy.false
        if before != sympy.false:
            return None
    return point
