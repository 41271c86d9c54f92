"""Naming like tensors together, so that the report of a deep model fits on a screen."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

_MOST_LISTED, _MOST_COLUMNS = 2, 4


def numbered_together(lines: Iterable[tuple[str, str]]) -> list[str]:
    """Of a kind, and a text that begins with a name. `keys_0` to `keys_29` become one line."""
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for kind, text in lines:
        name, _, rest = text.partition(" ")
        rest = rest if "[" in rest else re.sub(r"\d+", "", rest)
        groups[kind, re.sub(r"\d+", "", name), rest].append(f"{kind} {text}")
    return [
        line
        for first, *others in groups.values()
        for line in (
            [f"{first}, and {len(others)} more like it"]
            if len(others) >= _MOST_LISTED
            else [first, *others]
        )
    ]


def telling_inputs(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The first of the inputs that always have one shape, among those whose shape varies."""
    first: dict[Hashable, str] = {}
    for name in runs[0] if runs else ():
        first.setdefault(tuple(str(run[name]) for run in runs), name)
    varying = [name for shapes, name in first.items() if len(set(shapes)) > 1]  # type: ignore[call-overload]
    return (varying or list(first.values()))[:_MOST_COLUMNS]
