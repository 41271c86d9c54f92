"""What a user asks of `export`: inputs, their ranges, and relations between their sizes."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import lcm, prod
from typing import Any

import torch
from torch.export import Dim, ShapesCollection

from .._compat import pytree, torch_tensorrt
from ..errors import UsageError
from ..graph.input_sizes import Span, spans_of
from ..network.builder import MAX_RANK

MAX_EXAMPLE_ELEMENTS = 2**31 - 1


@dataclass
class DynamicSize:
    """One dynamic size, and every axis that has it."""

    axes: list[str]
    span: Span
    multiple: int = 1

    def at_opt(self) -> int:
        """PyTorch takes an example of 0 or 1 to be static."""
        return max(self.span.opt, 2 * self.multiple)

    def generic(self, times: int = 1) -> int:
        """An example near `times` the opt size that is divisible by little."""
        low, opt, high = (n // self.multiple for n in self.span)
        aim = max(min(opt * times, high), 2)
        odd = [n for n in range(max(low, aim - 6, 2), min(high, aim + 6) + 1) if n % 2 and n % 3]
        return min(odd, key=lambda n: abs(n - aim), default=aim) * self.multiple

    def dim(self) -> Any:
        name = self.axes[0].replace(".shape[", "_dim")
        name = "".join(c if c.isalnum() else "_" for c in name).rstrip("_")
        root = Dim(
            name, min=self.span.min // self.multiple, max=max(self.span.max // self.multiple, 2)
        )
        return root if self.multiple == 1 else self.multiple * root


class Request:
    def __init__(
        self,
        model: torch.nn.Module,
        inputs: Any,
        kwarg_inputs: Mapping[str, Any] | None,
        equal: Sequence[Sequence[str]] = (),
        multiple_of: Mapping[str, int] | None = None,
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise UsageError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
        self.args = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
        self.kwargs = dict(kwarg_inputs or {})
        self.leaves = dict(_named_leaves(model, self.args, self.kwargs))
        self.sizes: dict[str, DynamicSize] = {}
        shared: dict[str, list[str]] = {}
        for name, spec in self.leaves.items():
            for index, span in enumerate(_checked_spans(name, spec)):
                if span.min != span.max:
                    axis = f"{name}.shape[{index}]"
                    self.sizes[axis] = DynamicSize([axis], span)
                    if label := (getattr(spec, "shared_dims", None) or {}).get(index):
                        shared.setdefault(label, []).append(axis)
        groups = [equal] if equal and isinstance(equal[0], str) else equal
        for group in [*groups, *shared.values()]:
            self._join([self._size("equal", axis) for axis in group])
        for axis, multiple in (multiple_of or {}).items():
            self._divide(self._size("multiple_of", axis), multiple)

    def _size(self, argument: str, axis: object) -> DynamicSize:
        name, _, index = str(axis).replace(" ", "").removesuffix("]").rpartition(".shape[")
        if index.startswith("-") and index[1:].isdigit():
            index = str(len(spans_of(self.leaves.get(name))) + int(index))
        if (size := self.sizes.get(f"{name}.shape[{index}]")) is None:
            known = ", ".join(map(repr, self.sizes)) or "none"
            raise UsageError(f"{argument} names {axis!r}, but the dynamic sizes are {known}.")
        return size

    def _join(self, sizes: list[DynamicSize]) -> None:
        first, *others = sizes
        for other in others:
            if other.span != first.span:
                raise UsageError(
                    f"{first.axes[0]} and {other.axes[0]} are to be equal, but their min, opt and "
                    f"max are {tuple(first.span)} and {tuple(other.span)}."
                )
            first.axes += [axis for axis in other.axes if axis not in first.axes]
            self.sizes |= dict.fromkeys(other.axes, first)

    def _divide(self, size: DynamicSize, multiple: int) -> None:
        if not isinstance(multiple, int) or multiple < 1:
            raise UsageError(f"multiple_of needs a positive integer, not {multiple!r}.")
        size.multiple = lcm(size.multiple, multiple)
        if any(n % size.multiple for n in size.span):
            raise UsageError(
                f"{size.axes[0]} is to be a multiple of {size.multiple}, but its min, opt and max "
                f"are {tuple(size.span)}."
            )

    def examples(
        self, device: torch.device, example: Callable[[DynamicSize], int]
    ) -> tuple[Any, ...]:
        """`torch.export.export`'s args, kwargs and dynamic shapes."""
        dims = {size.axes[0]: size.dim() for size in self.sizes.values()}
        shapes, flat = ShapesCollection(), []
        for name, spec in self.leaves.items():
            if isinstance(spec, torch_tensorrt.Input):
                shape = [span.opt for span in spans_of(spec)] or list(spec.shape)
                found = {i: self.sizes.get(f"{name}.shape[{i}]") for i in range(len(shape))}
                dynamic = {i: size for i, size in found.items() if size}
                for i, size in dynamic.items():
                    shape[i] = example(size)
                spec = _example(spec, shape).to(device)
                shapes[spec] = {i: dims[size.axes[0]] for i, size in dynamic.items()}
            flat.append(spec.to(device) if isinstance(spec, torch.Tensor) else spec)
        args, kwargs = pytree.tree_unflatten(flat, pytree.tree_structure((self.args, self.kwargs)))
        return args, kwargs, shapes


def _named_leaves(
    model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[tuple[str, Any]]:
    signature = inspect.signature(model.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise UsageError(
            f"The inputs do not fit forward({', '.join(signature.parameters)}): {error}."
        ) from error
    for name, value in (signature.bind_partial(*args).arguments | dict(kwargs)).items():
        for path, leaf in pytree.tree_leaves_with_path(value):
            yield name + pytree.keystr(path), leaf


def _checked_spans(name: str, spec: Any) -> list[Span]:
    if not isinstance(spec, torch_tensorrt.Input | torch.Tensor):
        return []
    shapes = list(spec.shape.values()) if isinstance(spec.shape, dict) else [spec.shape]
    if len({len(shape) for shape in shapes}) > 1:
        raise UsageError(f"The min, opt and max shapes of {name} differ in rank: {spec.shape}.")
    if len(shapes[0]) > MAX_RANK:
        raise UsageError(
            f"{name} has {len(shapes[0])} axes, and TensorRT holds at most {MAX_RANK}."
        )
    spans = spans_of(spec)
    for index, (low, opt, high) in enumerate(spans):
        if not 0 <= low <= opt <= high:
            raise UsageError(
                f"{name}.shape[{index}] needs 0 <= min <= opt <= max, but has min {low}, "
                f"opt {opt} and max {high}."
            )
    if (count := prod(span.opt for span in spans)) > MAX_EXAMPLE_ELEMENTS:
        raise UsageError(
            f"{name} has {count:,} elements at opt, and the limit is {MAX_EXAMPLE_ELEMENTS:,}."
        )
    return spans


def _example(spec: Any, shape: list[int]) -> torch.Tensor:
    values = torch.empty(shape).uniform_(*spec.tensor_domain, generator=torch.Generator())
    dtype = (
        torch.float32 if spec.dtype == torch_tensorrt.dtype.unknown else spec.dtype.to(torch.dtype)
    )
    return (values if dtype.is_floating_point else values.floor()).to(dtype)
