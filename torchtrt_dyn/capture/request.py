"""What a user asks of `export`: inputs, their ranges, and relations between their sizes."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import lcm, prod
from numbers import Integral
from typing import Any

import sympy
import torch
from torch.export import Dim, ShapesCollection

from .._compat import Min, member_since, pytree, torch_tensorrt
from ..errors import UsageError
from ..graph.nodes import expression_of
from ..shapes.intervals import Span, hull
from .adapters.caches import register_caches
from .calls import (
    Call,
    as_calls,
    in_the_form_of,
    positional_names,
    refuse_misfits,
    spanned_by,
    tiled,
    typical,
)
from .inferred import relations_in
from .leaves import (
    checked_profiles,
    example_of,
    expected_of,
    in_forwards_order,
    named_leaves,
    refuse_meta,
    refuse_unusable,
    varied,
    with_keywords_unpacked,
)
from .ranges import symbol_of_dim, tie
from .relations import parse_size
from .waivers import Waiver


@dataclass
class DynamicSize:
    """One dynamic size, and every axis that has it."""

    axes: list[str]
    spans: tuple[Span, ...]  # One for each profile.
    multiple: int = 1
    formula: sympy.Expr | None = None  # Of other sizes, each a symbol with the name of an axis.

    @property
    def span(self) -> Span:
        return hull(self.spans)

    def at_opt(self) -> int:
        """PyTorch takes an example of 0 or 1 to be static."""
        return max(self.span.opt, 2 * self.multiple)

    def generic(self, times: int = 1) -> int:
        """An example near `times` the opt size that is divisible by little."""
        low, opt, high = (n // self.multiple for n in self.span)
        aim = max(min(opt * times, high), 2)
        odd = [n for n in range(max(low, aim - 6, 2), min(high, aim + 6) + 1) if n % 2 and n % 3]
        return min(odd, key=lambda n: abs(n - aim), default=aim) * self.multiple

    @property
    def identifier(self) -> str:
        name = self.axes[0].replace(".shape[", "_dim")
        return "".join(c if c.isalnum() else "_" for c in name).rstrip("_")

    def dim(self) -> Any:
        if self.formula is not None:
            return Dim.DYNAMIC
        root = Dim(
            self.identifier,
            min=self.span.min // self.multiple,
            max=max(self.span.max // self.multiple, 2),
        )
        return root if self.multiple == 1 else self.multiple * root


Example = Callable[[DynamicSize], int]


class Request:
    def __init__(
        self,
        model: torch.nn.Module,
        inputs: Any,
        kwarg_inputs: Mapping[str, Any] | None,
        *,
        samples: Any = None,
        equal: Sequence[Sequence[str]] = (),
        multiple_of: Mapping[str, int] | None = None,
        waive: Iterable[str] = (),
        has_values: bool = True,
        needs_weights: bool = True,
    ) -> None:
        if not isinstance(model, torch.nn.Module):
            raise UsageError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
        _refuse_other_types(equal, multiple_of, waive, kwarg_inputs)
        refuse_meta(chain(model.named_parameters(), model.named_buffers()) if needs_weights else ())
        register_caches()
        args = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
        given, *calls = (
            with_keywords_unpacked(model, call)
            for call in (Call(args, dict(kwarg_inputs or {})), *as_calls(samples))
        )
        self.inferred = self._read_inputs(model, given, calls)
        self.waivers = list(map(Waiver.parse, [waive] if isinstance(waive, str) else waive or ()))
        self._has_values = has_values
        self._axes: dict[str, list[str]] = {}
        self._static: dict[str, int] = {}
        self.sizes: dict[str, DynamicSize] = {}
        shared = self._read_axes()
        groups: Any = [equal] if equal and isinstance(next(iter(equal)), str) else equal or ()
        parsed = [[self._parse("equal", text) for text in group] for group in [*groups, *shared]]
        if multiple_of or any(not size.is_Symbol for group in parsed for size in group):
            self.inferred = [[x for x in group if x in self.sizes] for group in self.inferred]
        self.inferred = [group for group in self.inferred if group[1:]]
        parsed += [
            [sympy.Symbol(x) if x in self.sizes else self._parse("equal", x) for x in group]
            for group in self.inferred
        ]
        for group in parsed:
            self._join([self.sizes[size.name] for size in group if size.is_Symbol])
        for text, multiple in (multiple_of or {}).items():
            if not (size := self._parse("multiple_of", text)).is_Symbol:
                raise UsageError(f"multiple_of needs one axis, like 'x.shape[2]', not {text!r}.")
            self._divide(self.sizes[size.name], multiple)
        for group in parsed:
            self._derive(group)

    def _read_inputs(
        self, model: torch.nn.Module, given: Call, samples: list[Call]
    ) -> list[list[str]]:
        """Returns the groups of sizes that only the samples say are equal."""
        is_spanned = bool(samples) and not given.leaves
        form = in_forwards_order(model, samples[0] if is_spanned else given)
        self.samples = in_the_form_of(form, samples, positional_names(model))
        for call in (form, *self.samples):
            for leaf in named_leaves(model, *call):
                refuse_unusable(*leaf)
        self._call = spanned_by(self.samples) if is_spanned else form
        self.leaves = dict(named_leaves(model, *self._call))
        if samples:
            refuse_misfits(self.samples, [expected_of(*leaf) for leaf in self.leaves.items()])
        return list(relations_in(self.samples, self.leaves)) if is_spanned else []

    def _read_axes(self) -> list[list[str]]:
        """Returns the groups of axes that `shared_dims` makes equal."""
        profiles = {name: checked_profiles(name, spec) for name, spec in self.leaves.items()}
        count = max(map(len, profiles.values()), default=1)
        shared: dict[str, list[str]] = {}
        for name, own in profiles.items():
            if len(own) not in (1, count):
                raise UsageError(f"{name} has {len(own)} profiles, and another input has {count}.")
            self._axes[name] = [f"{name}.shape[{index}]" for index in range(len(own[0]))]
            is_input = isinstance(spec := self.leaves[name], torch_tensorrt.Input)
            labels = (is_input and member_since((2, 14), spec, "shared_dims")) or {}
            for index, spans in enumerate(zip(*own * (count // len(own)), strict=True)):
                axis, whole = self._axes[name][index], hull(spans)
                if whole.min == whole.max:
                    self._static[axis] = whole.min
                    continue
                self.sizes[axis] = DynamicSize([axis], spans)
                if label := labels.get(index):
                    shared.setdefault(label, []).append(axis)
        return list(shared.values())

    def _parse(self, argument: str, text: object) -> Any:
        def unknown() -> UsageError:
            known = ", ".join(map(repr, self.sizes)) or "none"
            return UsageError(f"{argument} names {text!r}, but the dynamic sizes are {known}.")

        def length(name: str, index: int) -> Any:
            axes = self._axes.get(name, [])
            if not -len(axes) <= index < len(axes):
                raise unknown()
            return sympy.sympify(self._static.get(axes[index], sympy.Symbol(axes[index])))

        if (size := parse_size(argument, text, length)).is_number:
            raise unknown()
        return size

    def _join(self, sizes: list[DynamicSize]) -> None:
        for other in sizes[1:]:
            first = sizes[0]
            if other.spans != first.spans:
                raise UsageError(
                    f"{first.axes[0]} and {other.axes[0]} are to be equal, but their min, opt and "
                    f"max are {_spelled(first.spans)} and {_spelled(other.spans)}."
                )
            first.axes += [axis for axis in other.axes if axis not in first.axes]
            self.sizes |= dict.fromkeys(other.axes, first)

    def _divide(self, size: DynamicSize, multiple: int) -> None:
        if not isinstance(multiple, Integral) or multiple < 1:
            raise UsageError(f"multiple_of needs a positive integer, not {multiple!r}.")
        size.multiple = lcm(size.multiple, multiple)
        if any(n % size.multiple for span in size.spans for n in span):
            raise UsageError(
                f"{size.axes[0]} is to be a multiple of {size.multiple}, but its min, opt and max "
                f"are {_spelled(size.spans)}."
            )

    def _derive(self, group: Sequence[Any]) -> None:
        formulas = [size for size in group if not size.is_Symbol]
        if not formulas:
            return
        size = next((self.sizes[size.name] for size in group if size.is_Symbol), None)
        if size is None or formulas[1:] or size.formula is not None:
            raise UsageError(f"equal can tie an axis to one formula only, unlike {list(group)}.")
        size.formula = formulas[0]
        try:
            ends = [
                Span(*sorted(self._length(size, partial(_end, number, end)) for end in range(3)))
                for number in range(len(size.spans))
            ]
        except RecursionError:
            raise UsageError(f"equal makes {size.axes[0]} depend on itself.") from None
        for asked, (low, opt, high) in zip(size.spans, ends, strict=True):
            if not low <= asked.min <= opt == asked.opt <= asked.max <= high:
                raise UsageError(
                    f"{size.axes[0]} is to equal {size.formula}, but their min, opt and max are "
                    f"{_spelled(size.spans)} and {_spelled(ends)}."
                )

    def _length(self, size: DynamicSize, example: Callable[[DynamicSize], Any]) -> Any:
        if size.formula is None:
            return example(size)
        symbols: list[Any] = list(size.formula.free_symbols)
        values = [self._length(self.sizes[symbol.name], example) for symbol in symbols]
        return _computed(size.formula, dict(zip(symbols, values, strict=True)))

    def tie_lengths(self, args: Any, kwargs: Any) -> None:
        """Write each length of `forward`'s arguments in terms of the sizes that it follows from.

        Export would do so only after tracing, which is slow while it knows of no common factor.
        """
        given = zip(self._axes.values(), pytree.tree_leaves((args, kwargs)), strict=True)
        lengths = {axis: x.shape[i] for axes, x in given for i, axis in enumerate(axes)}

        def value(size: DynamicSize) -> sympy.Expr:
            length = lengths[size.axes[0]]
            if size.multiple == 1:
                return expression_of(length)
            return size.multiple * symbol_of_dim(length, size.identifier)

        for axis, size in self.sizes.items():
            tie(lengths[axis], self._length(size, value))

    def around(self, lengths: Mapping[str, int], static: set[str]) -> "Request":
        """The same ranges with `lengths` as their opt size, and with some axes static.

        An axis that `lengths` lacks was made static by export, and stays at its opt size.
        """
        other = copy.deepcopy(self, {id(x): x for x in (*self.leaves.values(), self.samples)})
        lengths = {axis: lengths.get(axis, size.at_opt()) for axis, size in self.sizes.items()}
        fixed = {same: lengths[axis] for axis in static for same in self.sizes[axis].axes}
        other._static |= fixed
        other.sizes = {axis: size for axis, size in other.sizes.items() if axis not in fixed}
        for axis, size in other.sizes.items():
            size.spans = (size.span._replace(opt=lengths[axis]),)
            if size.formula is not None:
                size.formula = size.formula.subs({sympy.Symbol(a): n for a, n in fixed.items()})
        return other

    def example_lengths(self, example: Example) -> dict[str, int]:
        return {axis: self._length(size, example) for axis, size in self.sizes.items()}

    def examples(self, device: torch.device, example: Example) -> tuple[Any, ...]:
        """`torch.export.export`'s args, kwargs and dynamic shapes."""
        dims = {size.axes[0]: size.dim() for size in self.sizes.values()}
        lengths = self._static | self.example_lengths(example)
        shapes = [[lengths[axis] for axis in axes] for axes in self._axes.values()]
        flat, dynamic = (
            self._values(device, shapes, 0 if self._has_values else None),
            ShapesCollection(),
        )
        for x, spec, axes in zip(flat, self.leaves.values(), self._axes.values(), strict=True):
            if isinstance(spec, torch_tensorrt.Input):
                sizes = ((index, self.sizes.get(axis)) for index, axis in enumerate(axes))
                dynamic[x] = {index: dims[size.axes[0]] for index, size in sizes if size}
        return *self._call.with_leaves(flat), dynamic

    def call(self, device: torch.device, shapes: Sequence[Sequence[int]], seed: int) -> Call:
        """With a shape for each input, and other values for each seed."""
        return self._call.with_leaves(self._values(device, shapes, seed))

    def _values(self, device: torch.device, shapes: Any, seed: int | None) -> list[Any]:
        generator = None if seed is None else torch.Generator().manual_seed(seed)
        usual: list[Any] = (
            typical(self.samples).leaves if self.samples else [None] * len(self.leaves)
        )
        flat = []
        for spec, x, shape in zip(self.leaves.values(), usual, shapes, strict=True):
            if isinstance(spec, torch.Tensor):
                # PyTorch would trace two inputs with one example as one.
                spec = varied(spec.detach().to(device, copy=True), seed)
            elif isinstance(spec, torch_tensorrt.Input):
                has_sample = x is not None and x.numel()
                spec = (
                    varied(tiled(x, shape), seed)
                    if has_sample
                    else example_of(spec, shape, generator)
                )
                spec = spec.to(device)
            flat.append(spec)
        return flat


def _refuse_other_types(equal: Any, multiple_of: Any, waive: Any, kwarg_inputs: Any) -> None:
    def is_list(value: object) -> bool:
        return isinstance(value, list | tuple | set | frozenset)

    is_flat = is_list(equal) and all(isinstance(size, str) for size in equal)
    if equal and not (is_flat or (is_list(equal) and all(map(is_list, equal)))):
        example = "[('x.shape[0]', 'mask.shape[0]')]"
        raise UsageError(f"equal takes groups of sizes, like {example}, not {equal!r}.")
    if not isinstance(multiple_of, Mapping | None):
        example = "{'x.shape[2]': 8}"
        raise UsageError(f"multiple_of takes a dict, like {example}, not {multiple_of!r}.")
    if not isinstance(waive, Iterable | None):
        raise UsageError(f"waive takes files and lines, like ['model.py:12'], not {waive!r}.")
    if not isinstance(kwarg_inputs, Mapping | None):
        raise UsageError(f"kwarg_inputs takes a dict, not a {type(kwarg_inputs).__name__}.")


def _computed(formula: Any, values: Mapping[Any, Any]) -> Any:
    if not formula.args:
        return values[formula] if formula.is_Symbol else int(formula)
    operands = [_computed(operand, values) for operand in formula.args]
    if isinstance(formula, sympy.Min):
        is_plain = all(isinstance(n, int) for n in operands)
        return min(operands) if is_plain else Min(*operands)
    if formula.is_Pow:
        return prod(operands[:1] * operands[1])
    return sum(operands) if formula.is_Add else prod(operands)


def _end(profile: int, end: int, size: DynamicSize) -> int:
    return size.spans[profile][end]


def _spelled(spans: Iterable[Span]) -> str:
    return " or ".join(str(tuple(span)) for span in spans)
