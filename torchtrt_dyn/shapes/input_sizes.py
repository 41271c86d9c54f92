"""The symbols in a graph's input shapes: the range of each, and its name in the user's terms."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node

from .._compat import PythonPrinter, int_oo, member_since, torch_tensorrt
from ..graph.nodes import counted, expression_of, symbol_names, traced
from ..graph.programs import shape_env_of
from .intervals import Profile, Span, hull
from .ranges import ends_of

Point: TypeAlias = Mapping[sympy.Symbol, int]

# Where an input keeps the name that `forward` has for it. Export makes `images[0]` `images_0`.
NAME = "torchtrt_dyn_name"

# No axis is this long, so a size modulo it is the size.
NEVER_REACHED = 2**31


@dataclass(frozen=True, eq=False)
class Axis:
    """One axis of a tensor input or, with no index, an integer input."""

    node: Node
    index: int | None
    size: int | torch.SymInt

    @property
    def expr(self) -> sympy.Expr:
        return expression_of(self.size)

    def __str__(self) -> str:
        name: str = self.node.meta.get("custom", {}).get(NAME, self.node.target)
        return name if self.index is None else f"{name}.shape[{self.index}]"


def user_inputs(program: ExportedProgram) -> list[Node]:
    pairs = zip(
        program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
    )
    return [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def name_as_dynamo_does(inputs: Sequence[Node], sources: Sequence[Node]) -> None:
    """Dynamo's `L['x'].size()[0]` becomes `x.shape[0]`."""
    for node, source in zip(inputs, sources, strict=True):
        name = getattr(getattr(source.meta.get("grapharg"), "source", None), "name", source.name)
        name = re.sub(r"^[LG]\['(.*?)'\]", r"\1", name() if callable(name) else name)
        node.meta["custom"] = {NAME: name.replace(".size()", ".shape")}


def axes_of(placeholders: Iterable[Node]) -> Iterator[Axis]:
    for node in placeholders:
        value = traced(node)
        if isinstance(value, torch.Tensor):
            yield from (Axis(node, index, size) for index, size in enumerate(value.shape))
        elif isinstance(value, torch.SymInt):
            yield Axis(node, None, value)


def repair_loaded_sizes(program: ExportedProgram) -> None:
    """`torch.export.load` files a derived size such as `2*s0` as if it were a symbol.

    PyTorch's own decomposition then crashes on the entry, and `s0` has lost its example value.
    """
    if (env := shape_env_of(program)) is None:
        return
    for derived in [expr for expr in env.var_to_range if not expr.is_Symbol]:
        del env.var_to_range[derived]
    for axis in axes_of(program.graph.find_nodes(op="placeholder")):
        hint = axis.size.node.hint if isinstance(axis.size, torch.SymInt) else None
        if hint is not None and len(axis.expr.free_symbols) == 1:
            for root in axis.expr.free_symbols - env.backed_var_to_val.keys():
                examples = sympy.solve(axis.expr - hint, root)
                env.backed_var_to_val.update((root, example) for example in examples)


def spans_of(spec: object) -> list[tuple[Span, ...]]:
    """For each axis of an `Input` with a dynamic shape, a span for each profile."""
    is_dynamic = isinstance(spec, torch_tensorrt.Input) and isinstance(spec.shape, dict)
    return list(zip(*profiles_of(spec), strict=True)) if is_dynamic else []


def profiles_of(spec: Any) -> list[list[Span]]:
    """What each profile of an `Input` asks of each axis."""
    ends = ("min_shape", "opt_shape", "max_shape")
    several = isinstance(spec, torch_tensorrt.Input) and member_since((2, 14), spec, "profiles")
    whole = spec.shape if isinstance(spec.shape, dict) else dict.fromkeys(ends, spec.shape)
    return [
        [Span(*map(int, span)) for span in zip(*(profile[end] for end in ends), strict=True)]
        for profile in several or [whole]
    ]


class InputSizes:
    """An axis is a symbol, or follows from one: `8 * s0`, `s0 + 1`."""

    def __init__(self, placeholders: Iterable[Node]) -> None:
        self.inputs = list(placeholders)
        self.axes = [axis for axis in axes_of(self.inputs) if axis.expr.free_symbols]
        self.env: Any = next((axis.size.node.shape_env for axis in self.axes), None)  # type: ignore[union-attr]
        # Where each symbol is read from: the simplest axis that is `factor * symbol + offset`.
        self.sources: dict[sympy.Symbol, Axis] = {}
        for axis in sorted(self.axes, key=lambda axis: not axis.expr.is_Symbol):
            symbol, *others = axis.expr.free_symbols
            if not others and axis.expr.is_polynomial() and axis.expr.diff(symbol).is_Integer:
                self.sources.setdefault(symbol, axis)
        self.spans = {symbol: self._traced_span(symbol) for symbol in self.sources}
        self.several: list[Profile] = []  # Profiles, where `spans` is only their hull.

    @property
    def profiles(self) -> list[Profile]:
        return self.several or [self.spans]

    def _traced_span(self, symbol: sympy.Symbol) -> Span:
        low, high = ends_of(self.env, symbol)
        example = int(self.env.backed_var_to_val.get(symbol, low))
        return Span(low, example, high)

    def declared(
        self, program: ExportedProgram, may_be_zero: Container[sympy.Symbol]
    ) -> dict[sympy.Symbol, Span]:
        """The spans that start where the program says, and not where stock would start them.

        Stock lets a size that starts at 2 start at 1, which is too low for the `s0` in `8 * s0`.
        A `Dim` starts at 0 by default, so that alone does not ask for empty tensors.
        """
        spans = {}
        for symbol, axis in self.sources.items():
            is_special = symbol in may_be_zero or not (
                axis.expr.is_Symbol and self.spans[symbol].min
            )
            if is_special and (known := program.range_constraints.get(axis.expr)):
                factor, offset = self.factor_and_offset(symbol)
                low = max((int(known.lower) - offset) // factor, symbol not in may_be_zero)
                spans[symbol] = self.spans[symbol]._replace(min=int(low))
        return spans

    def factor_and_offset(self, symbol: sympy.Symbol) -> tuple[int, int]:
        expr = self.sources[symbol].expr
        return int(expr.diff(symbol)), int(expr.subs(symbol, 0))

    def ask(self, asked: Mapping[Axis, Sequence[Span]]) -> None:
        """Keep to the parts of the ranges that were asked for: a span for each profile."""
        if not asked:
            return
        # Inputs that name no profiles only narrow those that the program has.
        count = max(len(self.profiles), *map(len, asked.values()))
        bases = self.profiles if len(self.profiles) == count else [self.spans] * count
        profiles = [dict(base) for base in bases]
        for axis, spans in asked.items():
            for symbol in axis.expr.free_symbols & self.sources.keys():
                if axis.expr == self.sources[symbol].expr and len(spans) in (1, count):
                    for number, profile in enumerate(profiles):
                        is_hull = len(spans) < len(self.several)
                        known = profile[symbol] if is_hull else self.spans[symbol]
                        span = self._narrowed(symbol, known, spans[number % len(spans)], is_hull)
                        profile[symbol] = span
        self.keep_to(profiles)

    def keep_to(self, profiles: Sequence[Profile]) -> None:
        self.spans |= {symbol: hull([p[symbol] for p in profiles]) for symbol in profiles[0]}
        self.several = [self.spans | profile for profile in profiles] if profiles[1:] else []

    def _narrowed(self, symbol: sympy.Symbol, known: Span, asked: Span, is_hull: bool) -> Span:
        factor, offset = self.factor_and_offset(symbol)
        low, opt, high = (n - offset for n in asked)
        is_open = self.env.var_to_range[symbol].upper == int_oo
        # Tracing takes any size to be at least 2, which is no reason to refuse 0 or 1.
        low = max(-(-low // factor), known.min if known.min > 1 else 0)
        high = high // factor if is_open else min(high // factor, known.max)
        return Span(low, min(max(known.opt if is_hull else opt // factor, low), high), high)

    def point(self, end: str, profile: Profile | None = None) -> dict[sympy.Symbol, int]:
        """Every size at its "min", "opt" or "max"."""
        return {symbol: getattr(span, end) for symbol, span in (profile or self.spans).items()}

    def ends(self, axis: Axis, profile: Profile | None = None) -> tuple[int, int]:
        low, high = sorted(
            int(axis.expr.xreplace(self.point(end, profile))) for end in ("min", "max")
        )
        return max(low, 0), high  # Export may tie an axis to `7 - width`.

    def lengths(self, point: Point) -> dict[str, int]:
        """Of every dynamic axis, by its name."""
        return {str(axis): int(axis.expr.xreplace(point)) for axis in self.axes}

    def shapes(self, point: Point) -> list[list[int]]:
        """Of every input. What is no tensor has no axes."""
        shapes = (getattr(traced(node), "shape", ()) for node in self.inputs)
        return [[int(expression_of(n).xreplace(point)) for n in shape] for shape in shapes]

    def point_of(self, values: Sequence[Any]) -> Point | None:
        """The sizes of a call's flat inputs, or None if they are not related as these are."""
        given, point = dict(zip(self.inputs, values, strict=True)), {}
        for symbol, axis in self.sources.items():
            factor, offset = self.factor_and_offset(symbol)
            point[symbol] = (given[axis.node].shape[axis.index] - offset) // factor
        return (
            point if self.shapes(point) == [list(getattr(x, "shape", ())) for x in values] else None
        )

    def publish_names(self) -> None:
        """From now on, messages name each symbol as the user does."""
        if self.env:
            symbol_names(self.env).update({str(s): self._name(s) for s in self.sources})

    def spell(self, expr: sympy.Basic) -> str:
        """Such as `(x.shape[3] % 2) == 0`."""
        names = {s: sympy.Symbol(self._name(s), **s.assumptions0) for s in self.sources}
        names |= {s: sympy.Symbol(counted(str(s))) for s in expr.free_symbols - names.keys()}
        text = str(PythonPrinter().doprint(expr.xreplace(names))).replace("(-1)*", "-")
        return re.sub(rf"\((\S+) % {NEVER_REACHED}\)", r"\1", text)

    def spell_point(self, point: Point) -> str:
        sources = [axis for symbol, axis in self.sources.items() if symbol in point]
        return ", ".join(f"{axis} = {axis.expr.xreplace(point)}" for axis in sources)

    def _name(self, symbol: sympy.Symbol) -> str:
        factor, offset = self.factor_and_offset(symbol)
        name = f"({self.sources[symbol]} - {offset})" if offset else str(self.sources[symbol])
        return name if factor == 1 else f"({name} // {factor})"
