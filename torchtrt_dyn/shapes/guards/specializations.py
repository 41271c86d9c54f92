"""A trace in the terms of the first one: its formulas use the first trace's symbols."""

from dataclasses import dataclass

import sympy
from torch.fx import Graph

from ..._compat import FloorDiv
from ..input_sizes import InputSizes, Point, axes_of
from ..regions import is_zero
from .origins import Origin
from .violations import find_violations, region_of


@dataclass
class Specialization:
    """One trace of a model, and the sizes at which it is right."""

    graph: Graph
    sizes: InputSizes
    symbols: dict[sympy.Symbol, sympy.Expr]  # Each of its own, in the first trace's.
    region: sympy.Basic  # Where it is right.
    example: Point  # A size in that region.

    @property
    def runs_at_any_size(self) -> bool:
        """From `if n != 16`, tracing has learnt nothing that an operator would depend on."""
        violations = find_violations(self.graph, self.sizes)
        are_exceptions = (
            isinstance(v.guard.condition, sympy.Ne) and not v.is_at_edge for v in violations
        )
        return all(are_exceptions) and not find_violations(
            self.graph, self.sizes, but=Origin.BRANCH
        )

    @classmethod
    def of(cls, graph: Graph, sizes: InputSizes, first: InputSizes) -> "Specialization":
        # State that is lifted comes last, and has one shape.
        pairs = list(zip(axes_of(sizes.inputs), axes_of(first.inputs), strict=False))
        hosts = {(own.node, own.index): host for own, host in pairs}
        symbols = {}
        for symbol, axis in sizes.sources.items():
            factor, offset = sizes.factor_and_offset(symbol)
            symbols[symbol] = FloorDiv(hosts[axis.node, axis.index].expr - offset, factor)
        conditions = [region_of(find_violations(graph, sizes)).xreplace(symbols)]
        traced_at = sizes.env.backed_var_to_val if sizes.env else {}
        example = {}
        for own, host in pairs:
            if (length := own.expr.xreplace(symbols)) != host.expr:
                conditions.append(
                    is_zero(host.expr) if length == 0 else sympy.Eq(host.expr, length)
                )
            for symbol in host.expr.free_symbols & first.sources.keys():
                if first.sources[symbol].expr == host.expr:
                    factor, offset = first.factor_and_offset(symbol)
                    example[symbol] = (int(own.expr.xreplace(traced_at)) - offset) // factor
        return cls(graph, sizes, symbols, sympy.And(*conditions), example)
