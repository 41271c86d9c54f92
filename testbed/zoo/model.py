"""A model of the zoo: how it is made, and the sizes that it must take."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram

import torchtrt_dyn
from testbed.rows import DEVICE, ranged
from torchtrt_dyn.shapes.input_sizes import profiles_of

BATCH = (1, 2, 4)


@dataclass
class Model:
    name: str
    make: Callable[[], torch.nn.Module]
    axes: tuple[int | tuple[int, int, int], ...] = ()
    multiple_of: dict[str, int] = field(default_factory=dict)
    is_pretrained: bool = False
    options: dict[str, Any] = field(default_factory=dict)  # Of its `Input`.
    several: Callable[[], list[Any]] | None = None  # In the place of one input with `axes`.
    settings: dict[str, Any] = field(default_factory=dict)
    equal: Sequence[Sequence[str]] = ()

    def load(self) -> torch.nn.Module:
        torch.manual_seed(0)
        model = self.make().eval().requires_grad_(False)
        for weight in [] if self.is_pretrained else model.parameters():
            # A branch that starts switched off would hide its errors.
            if weight.abs().max() < 1e-3:
                weight.normal_(std=0.1)
        return model.to(DEVICE)

    def inputs(self) -> list[Any]:
        return self.several() if self.several else [ranged(*self.axes, **self.options)]

    def tensors(self, end: str) -> list[torch.Tensor]:
        """Its inputs at the "min", "opt" or "max" of its first profile."""
        generator, found = torch.Generator().manual_seed(0), []
        for spec in self.inputs():
            x = torch.empty([getattr(span, end) for span in profiles_of(spec)[0]])
            x.uniform_(*spec.tensor_domain, generator=generator)
            found.append(x.to(DEVICE, spec.dtype.to(torch.dtype, use_default=True)))
        return found

    def export(self, model: torch.nn.Module) -> ExportedProgram:
        return torchtrt_dyn.export(
            model, self.inputs(), equal=self.equal, multiple_of=self.multiple_of
        )


class Calling(torch.nn.Module):
    """A model with one tensor in and plain tensors out."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., object]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x: torch.Tensor) -> object:
        return self.call(self.model, x)


def logits(model: torch.nn.Module) -> Calling:
    return Calling(model, lambda model, x: model(x).logits)


def images(low: int, opt: int, high: int) -> tuple[int | tuple[int, int, int], ...]:
    return BATCH, 3, (low, opt, high), (low, opt, high)


def in_steps_of(step: int) -> dict[str, int]:
    return {"x.shape[2]": step, "x.shape[3]": step}
