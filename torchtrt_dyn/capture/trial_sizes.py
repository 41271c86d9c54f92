"""The sizes at which a capture is compared with eager. Small ones keep that cheap."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from math import prod
from types import FrameType
from typing import Any

import numpy as np
import sympy

from ..graph.nodes import expression_of, tensors_of
from ..shapes.evaluation import evaluate_expression
from ..shapes.guards.specializations import Specialization
from ..shapes.input_sizes import Point
from ..shapes.regions import differs, whole_point
from .snapshot import Snapshot
from .tracer import Trace
from .views_or_copies import layout_conditions

# No size is tried at which one tensor would have more elements: 1 GiB of float32.
_MOST_ELEMENTS = 2**28
# Past this many in all tensors, a size is tried only if it is the least of a trace.
_CHEAP = 2**23
_MOST_OF_A_KIND = 24


class TrialSizes:
    def __init__(self, trace: Trace, specializations: list[Specialization]) -> None:
        self._trace, self._sizes, self._specializations = trace, trace.sizes, specializations
        # The user vouches for the other side of a waived guard, and `check` tries it.
        waived = sympy.And(*(v.holds for v in trace.violations if not v.is_enforced))
        self.regions = [specialization.region & waived for specialization in specializations]
        shapes = (x.shape for node in trace.program.graph.nodes for x in tensors_of(node))
        counts = Counter(tuple(map(expression_of, shape)) for shape in shapes)
        self._counts = {s: n for s, n in counts.items() if self._is_known(*s)}
        spans = enumerate(self._sizes.spans.items())
        # Neither 1 nor the least, and different on each axis.
        self._small = {s: max(span.min, 2) + 1 + number for number, (s, span) in spans}

    def points(self, snapshot: Snapshot) -> list[Point]:
        """The cheapest first."""
        least, opt = self._sizes.point("min"), self._sizes.point("opt")
        larger = {s: n + 1 + n // 4 + i for i, (s, n) in enumerate(opt.items())}
        anywhere = sympy.Or(*self.regions)
        needed = [
            self._in(region, near) for region in self.regions for near in (least, self._small)
        ]
        for kind in (self._padding_branches(), self._texts(snapshot), self._layouts()):
            found = (self._in(anywhere & side, self._small) for side in kind)
            needed += islice(self._distinct(found), _MOST_OF_A_KIND)
        others = [self._in(region, near) for region in self.regions for near in (opt, larger)]
        needed += [point for point in others if point and not self.is_costly(point)]
        halved = ({s: span.max >> n for s, span in self._sizes.spans.items()} for n in range(32))
        large = (self._in(anywhere, near) for near in halved)
        needed += islice((point for point in large if point and not self.is_costly(point)), 1)
        return sorted(filter(self.fits, self._distinct(needed)), key=self.cost)

    def cost(self, point: Point) -> int:
        return sum(self._elements(point))

    def is_costly(self, point: Point) -> bool:
        return self.cost(point) > _CHEAP

    def fits(self, point: Point) -> bool:
        return max(self._elements(point, each=True), default=0) <= _MOST_ELEMENTS

    def _elements(self, point: Point, each: bool = False) -> Iterator[int]:
        values = {symbol: np.array(n) for symbol, n in point.items()}
        lengths = {n for shape in self._counts for n in shape}
        known = {n: abs(int(np.nan_to_num(evaluate_expression(n, values)))) for n in lengths}
        for shape, count in self._counts.items():
            yield prod(known[n] for n in shape) * (1 if each else count)

    def _is_known(self, *exprs: sympy.Basic) -> bool:
        return all(expr.free_symbols <= self._sizes.spans.keys() for expr in exprs)

    def _in(self, region: sympy.Basic, near: Point) -> Point | None:
        return (
            whole_point(self._sizes, region, near, at_least=1) if self._is_known(region) else None
        )

    def _distinct(self, points: Any) -> Iterator[Point]:
        seen = []
        for point in points:
            if point is not None and point not in seen:
                seen.append(point)
                yield point

    def _padding_branches(self) -> Iterator[sympy.Basic]:
        """Each passed by, while as many of the others as can be are taken."""
        asked = (condition for group in self._trace.taken.values() for condition in group)
        conditions = (
            list(dict.fromkeys(map(self._sizes.env.replace, asked))) if self._trace.taken else []
        )
        for passed in conditions:
            region = ~passed
            for other in conditions:
                region &= other if self._in(region & other, self._small) else sympy.true
            yield region

    def _layouts(self) -> Iterator[sympy.Basic]:
        for program, own in zip(self._trace.programs, self._specializations, strict=True):
            for guard in layout_conditions(program, own.sizes):
                yield own.region & ~guard.condition.xreplace(own.symbols)

    def _texts(self, snapshot: Snapshot) -> Iterator[sympy.Basic]:
        """The numbers that the text of a size may be compared with, or looked up among."""
        for (size, _), frame in self._trace.texts.items():
            size = self._sizes.env.replace(size)
            keys = [key for holder in snapshot.holders.values() for key in _own_keys(holder)]
            found = re.findall(r"\d+", " ".join([*_texts_near(frame), *keys]))
            numbers = [*map(int, found), *(10**power for power in range(1, 4))]
            yield from (~differs(size, n) for n in dict.fromkeys(numbers))
            for digit in dict.fromkeys("".join(_texts_near(frame, only_digits=True))):
                yield ~differs(size % 10, int(digit))


def _own_keys(holder: Any) -> list[str]:
    is_short = len(holder.items) <= 1000
    return [key for key in holder.items if isinstance(key, str)] if is_short else []


def _texts_near(frame: FrameType, only_digits: bool = False) -> list[str]:
    code = frame.f_code
    named: list[Any] = [frame.f_globals.get(name) for name in code.co_names]
    found: list[str] = []
    for value in (*code.co_consts, *frame.f_locals.values(), *named):
        is_collection = type(value) in (dict, list, tuple, set, frozenset) and len(value) <= 1000
        found += [x for x in (value if is_collection else [value]) if type(x) is str]
    return [text for text in found if text.isdecimal()] if only_digits else found
