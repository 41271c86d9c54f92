"""Inputs for an exported program, at sizes across its own ranges."""

import random
from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from .._compat import int_oo, pytree
from ..capture.calls import Call, Expected, in_the_form_of, refuse_misfits
from ..capture.values import Values, domain_of, random_tensor
from ..errors import UsageError
from ..graph.nodes import expression_of, tensors_of, traced
from ..shapes.guards.programs import sizes_and_metadata, specializations_in
from ..shapes.input_sizes import NAME, Point, user_inputs
from ..shapes.intervals import Profile, Span

_RANDOM_POINTS = 3


class Samples:
    """The sizes worth trying for one program, and seeded inputs for each."""

    def __init__(self, program: ExportedProgram, calls: Sequence[Call] = ()) -> None:
        self._program, self._spec = program, program.call_spec.in_spec
        self._sizes, metadata = sizes_and_metadata(program)
        for symbol, axis in self._sizes.sources.items():
            if self._sizes.env.var_to_range[symbol].upper in (int_oo, sympy.oo):
                raise UsageError(
                    f"{axis} has no upper bound, and an engine needs one. "
                    "Export with torch.export.Dim(name, max=...)."
                )
        self.example = self._sizes.point("opt")
        self._inputs = {node.name: traced(node) for node in user_inputs(program)}
        self._tensors = [tensor for node in program.graph.nodes for tensor in tensors_of(node)]
        names = [node.meta.get("custom", {}).get(NAME) for node in user_inputs(program)]
        self._given = [metadata.domains.get(name) for name in names]
        saved = pytree.tree_leaves(program.example_inputs)
        self._examples = saved if len(saved) == len(names) else [None] * len(names)
        signature = program.module_call_graph[0].signature
        form = Call(*self._spec.unflatten([0] * len(names)))
        arguments = signature and signature.forward_arg_names
        self.of_the_user = in_the_form_of(form, calls, arguments or [])
        refuse_misfits(self.of_the_user, [self._expected(*x) for x in self._inputs.items()])

    def points(self, further: Iterable[Point]) -> list[Point]:
        """Both ends of each profile, and sizes between them that differ in parity and in ratio."""
        rows = {row for profile in self._sizes.profiles for row in _rows(profile)}
        rows |= {
            tuple(point[symbol] for symbol in self.example)
            for point in (*further, *self._on_other_sides())
        }
        return [dict(zip(self.example, row, strict=True)) for row in sorted(rows)] or [{}]

    def _on_other_sides(self) -> Iterator[Point]:
        """A size for each further trace of the model, however rare."""
        metadata = sizes_and_metadata(self._program)[1]
        for trace in (
            specializations_in(self._program, self._sizes, metadata)[1:] if metadata.others else ()
        ):
            yield self.around(trace.example)

    def around(self, point: Point) -> Point:
        """`point`, with its other sizes at the opt size of a profile that holds it."""
        for profile in self._sizes.profiles:
            if all(profile[s].min <= n <= profile[s].max for s, n in point.items()):
                return self._sizes.point("opt", profile) | dict(point)
        return self.example | dict(point)

    def shapes(self, point: Point) -> dict[str, list[int] | int]:
        """Each tensor input's shape and each dynamic integer input's value."""
        return {
            name: _shape(value, point) if isinstance(value, torch.Tensor) else _at(value, point)
            for name, value in self._inputs.items()
            if isinstance(value, torch.Tensor | torch.SymInt)
        }

    def largest_tensor(self, point: Point) -> int:
        """The number of elements in the largest dynamic tensor, found without allocating it."""
        counts = (
            sympy.sympify(prod(expression_of(n) for n in tensor.shape)) for tensor in self._tensors
        )
        dynamic = (count.xreplace(point) for count in set(counts) if count.free_symbols)
        return max((int(n) for n in map(sympy.sympify, dynamic) if n.is_number), default=0)

    @property
    def kinds_of_values(self) -> list[Values]:
        pairs = zip(self._inputs.values(), self._given, strict=True)
        is_free = any(isinstance(x, torch.Tensor) and not given for x, given in pairs)
        return [Values.PLAIN, Values.NEGATIVE, Values.LARGE] if is_free else [Values.PLAIN]

    def inputs(self, point: Point, kind: Values | None, seed: int = 0) -> Call:
        """The same each time, or with no `kind` uninitialised."""
        generator, flat = torch.Generator().manual_seed(seed), list[Any]()
        for x, given, example in zip(
            self._inputs.values(), self._given, self._examples, strict=True
        ):
            if isinstance(x, torch.Tensor) and kind is None:
                x = torch.empty(_shape(x, point), dtype=x.dtype, device="cpu")
            elif isinstance(x, torch.Tensor) and kind is not None:
                domain = given or domain_of(example, x.dtype)
                own = Values.PLAIN if given else kind
                x = random_tensor(_shape(x, point), x.dtype, domain, own, generator)
            flat.append(_at(x, point) if isinstance(x, torch.SymInt) else x)
        return Call(*pytree.tree_unflatten(flat, self._spec))

    def shapes_in(self, call: Call) -> dict[str, list[int] | int]:
        given = dict(zip(self._inputs, call.leaves, strict=True))
        return {
            name: list(given[name].shape) if torch.is_tensor(given[name]) else given[name]
            for name in self.shapes(self.example)
        }

    def _expected(self, name: str, x: Any) -> Expected:
        if not isinstance(x, torch.Tensor):
            return Expected(name, None, [], x)
        profiles = []
        for profile in self._sizes.profiles:
            ends = (_shape(x, self._sizes.point(end, profile)) for end in Span._fields)
            profiles.append([Span(*sorted(span)) for span in zip(*ends, strict=True)])
        return Expected(name, x.dtype, profiles)


def _rows(profile: Profile) -> Iterable[tuple[int, ...]]:
    rng = random.Random(0)
    columns = [
        [
            low,
            min(low + 1, high),
            opt,
            min((low + high) // 2 | 1, high),
            *(rng.randint(low, high) for _ in range(_RANDOM_POINTS)),
            (low, high)[index % 2],
            high,
        ]
        for index, (low, opt, high) in enumerate(profile.values())
    ]
    return zip(*columns, strict=True)


def _at(size: int | torch.SymInt, point: Point) -> int:
    return int(expression_of(size).xreplace(point))


def _shape(tensor: torch.Tensor, point: Point) -> list[int]:
    return [_at(n, point) for n in tensor.shape]
