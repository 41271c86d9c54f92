"""A plan, and what a program that loads it has to know."""

from dataclasses import dataclass
from typing import Any

from ..graph.input_sizes import profiles_of
from ..network.dtypes import TO_TORCH


@dataclass(frozen=True)
class Binding:
    name: str
    dtype: str
    shape: list[int]  # -1 where it is dynamic.
    profiles: list[dict[str, list[int]]] | None = None  # Of an input.

    def __str__(self) -> str:
        ranges = (f"{p['min']} to {p['max']}" for p in self.profiles or () if p["min"] != p["max"])
        return " ".join(
            filter(None, [f"{self.name} {self.dtype}{self.shape}", " or ".join(ranges)])
        )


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
    return Binding(tensor.name, dtype, list(tensor.shape), profiles)


def _profiles(spec: Any) -> list[dict[str, list[int]]]:
    return [
        {end: [getattr(span, end) for span in spans] for end in ("min", "opt", "max")}
        for spans in profiles_of(spec)
    ]
