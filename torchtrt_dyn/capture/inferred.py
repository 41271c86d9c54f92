"""The relations between sizes that hold in every sample."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from .calls import Call

# With fewer different lengths, a constant that no axis has is too likely to fit by chance.
_LEAST_FOR_A_CONSTANT = 3


class _Size(NamedTuple):
    lengths: tuple[int, ...]  # One for each sample.
    axes: list[str]
    inputs: set[str]


def relations_in(calls: Sequence[Call], names: Iterable[str]) -> Iterator[list[str]]:
    """As groups for `equal`, between different inputs. Square images do not rule out the others."""
    found: dict[object, _Size] = {}
    constants = defaultdict(set)
    for name, *values in zip(names, *(call.leaves for call in calls), strict=True):
        seen = Counter[tuple[int, ...]]()
        shapes = (getattr(x, "shape", ()) for x in values)
        for index, lengths in enumerate(zip(*shapes, strict=True)):
            seen[lengths] += 1
            if len(set(lengths)) == 1:
                constants[name].add(lengths[0])
                continue
            size = found.setdefault((lengths, seen[lengths]), _Size(lengths, [], set()))
            size.axes.append(f"{name}.shape[{index}]")
            size.inputs.add(name)
    # A size that follows from others is no term of a further one.
    sizes = sorted(found.values(), key=lambda size: sum(size.lengths))
    fixed, formulas = set().union(*constants.values()), {}
    for size in sizes[::-1]:
        if formula := _window_of(size, sizes):
            formulas[size.axes[0]] = formula
    for size in sizes:
        terms = [x for x in sizes if x.axes[0] not in formulas and not x.inputs & size.inputs]
        if size.axes[0] not in formulas and (formula := _sum_of(size, terms, fixed)):
            formulas[size.axes[0]] = formula
    groups = ([*x.axes, *filter(None, [formulas.get(x.axes[0])])] for x in found.values())
    return (group for group in groups if group[1:])


def _sum_of(size: _Size, terms: Sequence[_Size], fixed: set[int]) -> str | None:
    for a, b in combinations(terms, 2):
        if size.lengths == tuple(map(sum, zip(a.lengths, b.lengths, strict=True))):
            return f"{a.axes[0]} + {b.axes[0]}"
    for a in terms:
        rest, *others = {n - m for n, m in zip(size.lengths, a.lengths, strict=True)}
        is_told = rest in fixed or len(set(size.lengths)) >= _LEAST_FOR_A_CONSTANT
        if not others and rest > 0 and is_told and not _is_a_batch(a):
            return f"{a.axes[0]} + {rest}"
    return None


def _window_of(size: _Size, sizes: Sequence[_Size]) -> str | None:
    """A cache with a sliding window holds what it has seen, up to a limit."""
    most = max(size.lengths)
    for seen in (x for x in sizes if x.axes[0].endswith(".seen.shape[0]") and x is not size):
        is_its_cache = size.axes[0].startswith(seen.axes[0].removesuffix("seen.shape[0]"))
        if is_its_cache and size.lengths == tuple(min(n, most) for n in seen.lengths):
            return f"min({seen.axes[0]}, {most})"
    return None


def _is_a_batch(size: _Size) -> bool:
    return sum(axis.endswith(".shape[0]") for axis in size.axes) == len(size.axes) > 1
