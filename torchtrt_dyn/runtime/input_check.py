"""Reading a call's sizes before any engine sees them: to refuse them, or to choose an engine.

An engine's own assertions stay, for its plan. But their messages reach only TensorRT's log, and
Torch-TensorRT's Python runtime does not notice that one has failed, nor that a size is outside
the profile.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch

from ..errors import EngineError
from ..shapes.guards.assertions import PREFIX, relations
from ..shapes.guards.violations import Violation
from ..shapes.input_sizes import InputSizes
from ..shapes.regions import holds_at

_MOST_REMEMBERED = 2**12


class InputCheck:
    """It holds no node and no trace, so a module that has it can still be copied and pickled."""

    def __init__(
        self,
        codegen: Any,
        sizes: InputSizes,
        violations: Sequence[Violation],
        regions: Sequence[sympy.Basic] = (sympy.true,),
    ) -> None:
        places = dict(zip(sizes.inputs, places_of_inputs(codegen), strict=False))
        self._places = [places[axis.node] for axis in sizes.axes]
        self._axes = [axis.index for axis in sizes.axes]
        self._names = list(map(str, sizes.axes))
        self._sources = {
            symbol: (sizes.axes.index(axis), *sizes.factor_and_offset(symbol))
            for symbol, axis in sizes.sources.items()
        }
        self._relations = [
            (sizes.axes.index(axis), axis.expr, text) for axis, text in relations(sizes).items()
        ]
        self._guards = [(v.holds, v.refusal) for v in violations if v.is_enforced]
        sources = {sizes.axes.index(axis): axis for axis in sizes.sources.values()}
        self._ranges = [{i: sizes.ends(x, p) for i, x in sources.items()} for p in sizes.profiles]
        self._regions = list(regions)
        self._seen: dict[tuple[int, ...], int] = {}

    @property
    def can_refuse(self) -> bool:
        return bool(self._axes)

    def __call__(self, module: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if not torch.compiler.is_compiling():  # Saving traces the module.
            self.region(args, kwargs)

    def region(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
        """The number of the first region that holds a call's sizes."""
        values = zip(fetch(self._places, args, kwargs), self._axes, strict=False)
        lengths = tuple([x if index is None else x.shape[index] for x, index in values])
        if (number := self._seen.get(lengths)) is None:
            if len(self._seen) == _MOST_REMEMBERED:
                self._seen.clear()
            number = self._seen[lengths] = self._admit(lengths)
        return number

    def _admit(self, lengths: Sequence[int]) -> int:
        misfits = [
            [(i, low, high) for i, (low, high) in ends.items() if not low <= lengths[i] <= high]
            for ends in self._ranges
        ]
        if all(misfits):
            i, low, high = min(misfits, key=len)[0]
            raise EngineError(
                f"The engine refuses {self._names[i]} = {lengths[i]}: its range is {low}..{high}."
            )
        point = {s: (lengths[i] - offset) // k for s, (i, k, offset) in self._sources.items()}
        broken = [text for i, expr, text in self._relations if expr.xreplace(point) != lengths[i]]
        broken += [text for holds, text in self._guards if not holds_at(holds, point)]
        if broken:
            given = ", ".join(map("{} = {}".format, self._names, lengths))
            raise EngineError(f"The engine refuses {given}: {PREFIX}{broken[0]}")
        return next((i for i, region in enumerate(self._regions) if holds_at(region, point)), 0)


class Dispatcher(torch.nn.Module):
    """Several modules, for traces that cannot share an engine. Each call goes to one of them."""

    def __init__(self, choices: Sequence[torch.nn.Module], input_check: InputCheck) -> None:
        super().__init__()
        self.choices, self._input_check = torch.nn.ModuleList(choices), input_check

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.choices[self._input_check.region(args, kwargs)](*args, **kwargs)


# The position and the name of an argument of `forward`, its pytree spec, and one of its leaves.
Place = tuple[int, str, Any, int]


def places_of_inputs(codegen: Any) -> list[Place]:
    """Where each of an exported module's flat inputs lies in a call."""
    names, call, _ = codegen.pytree_info
    arguments = [argument for group in call.children() for argument in group.children()]
    return [
        (position, name, None if argument.is_leaf() else argument, leaf)
        for position, (name, argument) in enumerate(zip(names, arguments, strict=True))
        for leaf in range(argument.num_leaves)
    ]


def fetch(places: Sequence[Place], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    values, flattened = [], {}
    for position, name, spec, leaf in places:
        if position >= len(args) and name not in kwargs:
            raise TypeError(f"forward() is missing its argument {name!r}")
        value = args[position] if position < len(args) else kwargs[name]
        if spec is not None and position not in flattened:
            flattened[position] = spec.flatten_up_to(value)
        values.append(value if spec is None else flattened[position][leaf])
    return values
