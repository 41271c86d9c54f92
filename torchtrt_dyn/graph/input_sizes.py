"""The symbols in a graph's input shapes: the range of each, and its name in the user's terms."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node

from .._compat import PythonPrinter, int_oo, shape_env_of, torch_tensorrt
from ..sizes.intervals import traced_bounds
from .nodes import traced

Point: TypeAlias = Mapping[sympy.Symbol, int]

# With no bound on a size, Torch-TensorRT's profile ends at this many times the size's minimum.
STOCK_SPAN = 4096

# Where an input keeps the name that `forward` has for it. Export makes `images[0]` `images_0`.
NAME = "torchtrt_dyn_name"


class Span(NamedTuple):
    min: int
    opt: int
    max: int


@dataclass(frozen=True)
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


def expression_of(size: int | torch.SymInt) -> sympy.Expr:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def user_inputs(program: ExportedProgram) -> list[Node]:
    pairs = zip(
        program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
    )
    return [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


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


def spans_of(spec: object) -> list[Span]:
    """What an `Input` with a dynamic shape asks of each axis. Anything else asks nothing."""
    shape = spec.shape if isinstance(spec, torch_tensorrt.Input) else None
    if not isinstance(shape, dict):
        return []
    return [
        Span(*ends) for ends in zip(*(shape[f"{end}_shape"] for end in Span._fields), strict=True)
    ]


class InputSizes:
    """An axis is a symbol, or follows from one: `8 * s0`, `s0 + 1`."""

    def __init__(self, placeholders: Iterable[Node]) -> None:
        self.axes = [axis for axis in axes_of(placeholders) if axis.expr.free_symbols]
        self.env: Any = next((axis.size.node.shape_env for axis in self.axes), None)  # type: ignore[union-attr]
        # Where each symbol is read from: the simplest axis that is `factor * symbol + offset`.
        self.sources: dict[sympy.Symbol, Axis] = {}
        for axis in sorted(self.axes, key=lambda axis: not axis.expr.is_Symbol):
            symbol, *others = axis.expr.free_symbols
            if not others and axis.expr.is_polynomial() and axis.expr.diff(symbol).is_Integer:
                self.sources.setdefault(symbol, axis)
        self.spans = {symbol: self._traced_span(symbol) for symbol in self.sources}

    def _traced_span(self, symbol: sympy.Symbol) -> Span:
        known = traced_bounds(self.env.create_symintnode(symbol, hint=None))
        low = 1 if known.lower == -int_oo else int(known.lower)
        example = int(self.env.backed_var_to_val.get(symbol, low))
        high = max(max(low, 1) * STOCK_SPAN, example) if known.upper == int_oo else int(known.upper)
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
            is_special = symbol in may_be_zero or not axis.expr.is_Symbol
            if is_special and (known := program.range_constraints.get(axis.expr)):
                factor, offset = self.factor_and_offset(symbol)
                low = max((int(known.lower) - offset) // factor, symbol not in may_be_zero)
                spans[symbol] = self.spans[symbol]._replace(min=int(low))
        return spans

    def factor_and_offset(self, symbol: sympy.Symbol) -> tuple[int, int]:
        expr = self.sources[symbol].expr
        return int(expr.diff(symbol)), int(expr.subs(symbol, 0))

    def ask(self, axis: Axis, asked: Span) -> None:
        """Keep to the part of the range that was asked for."""
        for symbol in axis.expr.free_symbols & self.sources.keys():
            if axis.expr == self.sources[symbol].expr:
                factor, offset = self.factor_and_offset(symbol)
                low, opt, high = (n - offset for n in asked)
                known = self.spans[symbol]
                is_open = self.env.var_to_range[symbol].upper == int_oo
                # Tracing takes any size to be at least 2, which is no reason to refuse 0 or 1.
                low = max(-(-low // factor), known.min if known.min > 1 else 0)
                high = high // factor if is_open else min(high // factor, known.max)
                self.spans[symbol] = Span(low, min(max(opt // factor, low), high), high)

    def point(self, end: str) -> dict[sympy.Symbol, int]:
        """Every size at its "min", "opt" or "max"."""
        return {symbol: getattr(span, end) for symbol, span in self.spans.items()}

    def ends(self, axis: Axis) -> tuple[int, int]:
        low, high = sorted(int(axis.expr.xreplace(self.point(end))) for end in ("min", "max"))
        return max(low, 0), high  # Export may tie an axis to `7 - width`.

    def spell(self, expr: sympy.Basic) -> str:
        """Such as `(x.shape[3] % 2) == 0`."""
        names = {s: sympy.Symbol(self._name(s), **s.assumptions0) for s in self.sources}
        return str(PythonPrinter().doprint(expr.xreplace(names))).replace("(-1)*", "-")

    def spell_point(self, point: Point) -> str:
        sources = [axis for symbol, axis in self.sources.items() if symbol in point]
        return ", ".join(f"{axis} = {axis.expr.xreplace(point)}" for axis in sources)

    def _name(self, symbol: sympy.Symbol) -> str:
        factor, offset = self.factor_and_offset(symbol)
        name = f"({self.sources[symbol]} - {offset})" if offset else str(self.sources[symbol])
        return name if factor == 1 else f"({name} // {factor})"
