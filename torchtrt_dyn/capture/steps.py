"""A graph as steps on tensors. Each size in it is a formula, so two graphs can be compared."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from .._compat import pytree
from ..graph.nodes import expression_of, tensors_of, traced
from ..shapes.guards.specializations import Specialization
from ..shapes.input_sizes import InputSizes

aten = torch.ops.aten

_CHECKS = {aten._assert_scalar.default, aten._assert_tensor_metadata.default, aten.sym_size.int}
_CHECKS |= {aten.sym_constrain_range_for_size.default}
# Whether tracing records these depends on strides.
_NO_WORK = {aten.contiguous.default, aten.alias.default}
_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool


class CannotShare(Exception):
    """Two traces cannot be one graph."""


@dataclass(eq=False)
class Step:
    node: Node
    operands: list[Any] = field(default_factory=list)  # Steps, formulas and plain arguments.
    shapes: list[list[sympy.Expr]] = field(default_factory=list)  # Of each tensor that it gives.
    weight: torch.Tensor | None = None

    @property
    def sources(self) -> list["Step"]:
        return [operand for operand in self.operands if isinstance(operand, Step)]


@dataclass(eq=False)
class Either(Step):
    """Its first operand in one trace, and its second in the traces after that one."""

    trace: int = 0


@dataclass(frozen=True, repr=False)
class Body:
    """That of a loop. Two are alike if their text is."""

    module: GraphModule
    host: Graph

    def __repr__(self) -> str:
        numbers = {node: number for number, node in enumerate(self.module.graph.nodes)}

        def line(node: Node) -> object:
            if node.op == "get_attr":  # Its value would have to be compared too.
                return id(node)
            is_input = node.op == "placeholder"
            return is_input or (
                node.target,
                map_arg((node.args, node.kwargs), lambda n: f"%{numbers[n]}"),
            )

        return repr(list(map(line, numbers)))


class Reader:
    """Traces that it has read share the steps of their inputs and of equal weights."""

    def __init__(self, first: InputSizes) -> None:
        self._first = first
        self.inputs = [Step(node, shapes=_shapes(node, {})) for node in first.inputs]
        self._weights: dict[object, list[Step]] = {}

    def read(self, trace: Specialization, weights: Any = None) -> list[Step]:
        """The last step is the output. `weights` are those of a program, by their inputs' names."""
        values: dict[Node, Any] = dict(zip(trace.sizes.inputs, self.inputs, strict=True))
        for node in trace.graph.find_nodes(op="placeholder"):
            if node not in values:
                values[node] = self._weight(node, weights[node.name])
            elif not tensors_of(node):
                values[node] = _formula(traced(node), trace)
        steps: list[Step] = []
        results = self._read_into(steps, trace.graph, values, trace)
        return [*steps, Step(trace.graph.output_node(), results)]

    def _read_into(
        self, steps: list[Step], graph: Graph, values: Any, trace: Specialization
    ) -> list[Any]:
        for node in graph.nodes:
            leaves = pytree.tree_leaves((node.args, node.kwargs))
            if node.op in ("placeholder", "call_module") or _is_idle_check(node):
                continue
            operands = [
                values.get(x) if isinstance(x, Node) else _formula(x, trace) for x in leaves
            ]
            if node.op == "output":
                return operands
            if node.op == "get_attr":
                value = operator.attrgetter(node.target)(graph.owning_module)
                values[node] = (
                    value if isinstance(value, GraphModule) else self._weight(node, value)
                )
            elif self._follows_from_inputs(value := _formula(traced(node), trace), node):
                values[node] = value
            elif node.target in _NO_WORK:
                values[node] = operands[0]
            elif node.target is operator.getitem and isinstance(operands[0], list):
                values[node] = operands[0][int(operands[1])]
            elif str(node.target).startswith("wrap_with"):
                values[node] = self._read_block(steps, node, operands, trace)
            else:
                operands = [Body(x, graph) if isinstance(x, GraphModule) else x for x in operands]
                steps.append(Step(node, operands, _shapes(node, trace.symbols)))
                values[node] = steps[-1]
        raise AssertionError("a graph has an output")

    def _read_block(
        self, steps: list[Step], node: Node, operands: list[Any], trace: Specialization
    ) -> Any:
        """That of `torch.no_grad()` or `torch.autocast`, which only an exported program has."""
        at = next(i for i, operand in enumerate(operands) if isinstance(operand, GraphModule))
        graph, mode = operands[at].graph, operands[:at]
        steps.append(Step(node, mode))
        values = dict(zip(graph.find_nodes(op="placeholder"), operands[at + 1 :], strict=True))
        results = self._read_into(steps, graph, values, trace)
        steps.append(Step(node, mode))
        return results

    def _follows_from_inputs(self, value: object, node: Node) -> bool:
        is_formula = isinstance(value, sympy.Basic) and value.free_symbols <= set(self._first.spans)
        return is_formula or isinstance(traced(node), bool | float)

    def _weight(self, node: Node, value: torch.Tensor) -> Step:
        if not isinstance(value, torch.Tensor):
            raise CannotShare(f"it holds a {type(value).__name__}")
        alike = self._weights.setdefault((value.dtype, value.shape, value.device), [])
        known = next((step for step in alike if step.weight is value), None)
        known = known or next((s for s in alike if _are_equal(s.weight, value)), None)
        if known is None:
            alike.append(known := Step(node, [], [list(map(sympy.Integer, value.shape))], value))
        return known


def _are_equal(a: Any, b: torch.Tensor) -> bool:
    return type(b) in (torch.Tensor, torch.nn.Parameter) and not b.is_meta and torch.equal(a, b)


def _is_idle_check(node: Node) -> bool:
    """A check, or a number that only checks read."""
    is_number = node.op == "call_function" and isinstance(traced(node), _SYMBOLIC | int | float)
    return (node.target in _CHECKS or is_number) and all(map(_is_idle_check, node.users))


def _formula(value: Any, trace: Specialization) -> Any:
    if isinstance(value, _SYMBOLIC):
        return value.node.expr.xreplace(trace.symbols)
    return sympy.Integer(value) if type(value) is int else value


def _shapes(node: Node, symbols: Any) -> list[list[sympy.Expr]]:
    return [[expression_of(n).xreplace(symbols) for n in x.shape] for x in tensors_of(node)]


def arguments(step: Step, operands: Sequence[Any]) -> Any:
    """`operands` as the args and kwargs of the step's node."""
    return pytree.tree_structure((step.node.args, step.node.kwargs)).unflatten(operands)
