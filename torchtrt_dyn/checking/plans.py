"""A plan, and what a program that loads it has to know."""

from dataclasses import dataclass
from typing import Any

from .._compat import member_since, pytree
from ..compiler.interface import NEXT_OF
from ..network.dtypes import TO_TORCH
from ..shapes.input_sizes import profiles_of


@dataclass(frozen=True)
class Binding:
    name: str
    dtype: str
    shape: list[int]  # -1 where it is dynamic.
    profiles: list[dict[str, list[int]]] | None = None  # Of an input.
    is_shape_tensor: bool = False  # An integer that sizes are computed from.

    def __str__(self) -> str:
        profiles = self.profiles if any(p["min"] != p["max"] for p in self.profiles or ()) else None
        ranges = dict.fromkeys(f"{p['min']} to {p['max']}" for p in profiles or ())
        return " ".join(
            filter(None, [f"{self.name} {self.dtype}{self.shape}", " or ".join(ranges)])
        )


@dataclass(frozen=True)
class Carried:
    """One piece of state. What a call gives in `output`, the next one takes in `input`."""

    input: str
    output: str
    aliased: bool  # The two are one memory, which the engine updates in place.

    def __str__(self) -> str:
        how = "updated in place, as" if self.aliased else "whose next value is"
        return f"{self.input}, {how} {self.output}"


def state_of(interpreter: Any) -> list[Carried]:
    results = pytree.tree_leaves(interpreter.module.graph.output_node().args)
    aliased = member_since((2, 14), interpreter, "_aliased_io", {})
    return [
        Carried(source, name, name in aliased)
        for result, name in zip(results, interpreter._output_names, strict=False)
        for source in getattr(result, "meta", {}).get(NEXT_OF, ())
    ]


def bindings_of(interpreter: Any) -> tuple[list[Binding], list[Binding]]:
    """The inputs and the outputs of a finished network."""
    net = interpreter.ctx.net
    inputs = [net.get_input(i) for i in range(net.num_inputs)]
    return (
        [
            _binding(x, _profiles(spec))
            for x, spec in zip(inputs, interpreter.input_specs, strict=False)
        ],
        [_binding(net.get_output(i), None) for i in range(net.num_outputs)],
    )


def _binding(tensor: Any, profiles: Any) -> Binding:
    dtype = str(TO_TORCH.get(tensor.dtype, tensor.dtype.name)).removeprefix("torch.")
    is_number = bool(profiles) and tensor.is_shape_tensor
    return Binding(tensor.name, dtype, list(tensor.shape), profiles, is_number)


def _profiles(spec: Any) -> list[dict[str, list[int]]]:
    return [
        {end: [getattr(span, end) for span in spans] for end in ("min", "opt", "max")}
        for spans in profiles_of(spec)
    ]
