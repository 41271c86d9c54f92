"""Writing merged steps back into a graph, with a choice around what only some traces need.

The side that is not taken also runs, so it is given the least sizes that it is right for.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node

from ..._compat import Where, disable_fake_tensor_cache, fake_mode_of, pytree
from ...capture.steps import Body, CannotShare, Either, Step, arguments
from ...graph.nodes import expression_of, traced
from ...operators import choices
from ...shapes.guards.assertions import write_size
from ...shapes.guards.specializations import Specialization
from ...shapes.input_sizes import InputSizes, Point
from ...shapes.regions import holds_at, in_short
from .untaken_sizes import untaken_sizes

Traces = frozenset[int]


class Writer:
    def __init__(
        self, first: GraphModule, traces: Sequence[Specialization], steps: Sequence[Step]
    ) -> None:
        self.traces, self.graph = traces, Graph()
        self.output = self.graph.output(())
        self.weights: dict[str, torch.Tensor | GraphModule] = {}
        self._first, self._steps, self._mode = first, steps, fake_mode_of(first)
        self._depths: dict[Step, int] = {}
        for step in steps:
            behind = max((self._depths.get(source, 0) for source in step.sources), default=0)
            self._depths[step] = behind + isinstance(step, Either)
        self.needed = [set(_behind(steps[-1:], frozenset([trace]))) for trace in range(len(traces))]
        self.size, self.weight = cache(self._size), cache(self._weight)
        self.least = cache(self._least)
        self.tensor: Any = cache(self._tensor)

    def module(self, inputs: Sequence[Step]) -> GraphModule:
        top = _Scope(self, frozenset(range(len(self.traces))), sympy.true, None)
        with self.graph.inserting_before(self.output), self.traces[0].sizes.env.suppress_guards():
            top.nodes = {step: self.graph.node_copy(step.node) for step in inputs}
            self.sizes = InputSizes(top.nodes.values())
            last = self._steps[-1]
            self.output.args, _ = arguments(last, top.write(last.operands))
        self.output.meta = dict(last.node.meta)
        module = GraphModule(self.weights, self.graph)
        module.meta.update(self._first.meta)
        return module

    def in_order(self, steps: Iterable[Step]) -> Iterable[list[Step]]:
        """Choices that do not depend on each other come as a group, and share their sides."""
        wanted = set(steps)

        def rank(step: Step) -> tuple[int, int]:
            return self._depths[step], step.trace if isinstance(step, Either) else len(self.traces)

        ordered = sorted((step for step in self._steps if step in wanted), key=rank)
        return (list(group) for _, group in groupby(ordered, rank))

    def add(self, target: Any, args: Any, value: Any, like: Node, kwargs: Any = None) -> Node:
        node = self.graph.create_node("call_function", target, args, kwargs, like.name)
        node.meta = {k: v for k, v in like.meta.items() if k != "tensor_meta"} | {"val": value}
        return node

    def _least(self, trace: int) -> Point:
        return untaken_sizes(
            self.traces, trace, self.needed[trace] - set.intersection(*self.needed)
        )

    def body(self, body: Body) -> Node:
        if body.host is not self.traces[0].graph:
            raise CannotShare("their loops differ")
        self.weights[name := f"body_{len(self.weights)}"] = body.module
        return self.graph.get_attr(name)

    def _weight(self, step: Step) -> Node:
        assert step.weight is not None
        self.weights[name := f"weight_{len(self.weights)}"] = step.weight
        node = self.graph.get_attr(name)
        node.meta = {"val": self._tensor(step.weight.shape, step.weight.dtype, step.weight.device)}
        return node

    def _size(self, formula: sympy.Basic) -> Any:
        if formula.is_Integer:
            return int(formula)
        node = write_size(self.graph, self.sizes, formula)
        if formula.is_integer and isinstance(node, Node) and node.op != "placeholder":
            node.meta["val"] = self._length(formula)
        return node

    def _length(self, formula: Any) -> Any:
        env, formula = self.sizes.env, sympy.sympify(formula)
        hint = formula.xreplace(env.backed_var_to_val)
        return env.create_symintnode(formula, hint=int(hint) if hint.is_Integer else None)

    def _tensor(self, shape: Sequence[Any], dtype: torch.dtype, device: torch.device) -> Any:
        # An entry in the cache would have PyTorch reason about every stride.
        with self._mode, disable_fake_tensor_cache(self._mode):
            return torch.empty(list(map(self._length, shape)), dtype=dtype, device=device)


class _Scope:
    """The whole graph, or one side of a choice."""

    def __init__(
        self, writer: Writer, traces: Traces, is_taken: sympy.Basic, parent: "_Scope | None"
    ) -> None:
        """`is_taken` is of the call's own sizes. Of the parent's, it would grow exponentially."""
        self._writer, self._traces, self._is_taken, self._parent = writer, traces, is_taken, parent
        self._least = writer.least(min(traces)) if parent else {}
        self._symbols = {s: Where(is_taken, s, sympy.Integer(n)) for s, n in self._least.items()}
        self._here = cache(self._of_its_sizes)
        self.nodes: dict[Step, Node] = {}

    def write(self, results: Sequence[Any]) -> list[Any]:
        roots = [result for result in results if isinstance(result, Step)]
        own = filter(self._needs, _behind(roots, self._traces, self._is_outside))
        for group in self._writer.in_order(own):
            if isinstance(group[0], Either):
                self._choose(group, group[0].trace)
                continue
            for step in group:
                self._check(step)
                args, kwargs = arguments(step, list(map(self._value, step.operands)))
                value = self._traced(step)
                self.nodes[step] = self._writer.add(
                    step.node.target, args, value, step.node, kwargs
                )
        return list(map(self._value, results))

    def _of_its_sizes(self, formula: sympy.Basic) -> sympy.Basic:
        """A choice inside a condition would stall the builder, so conditions are joined instead."""
        joined = {}
        for holds in (choice.args[0] for choice in formula.find(Where)):
            if holds.free_symbols <= self._least.keys():
                taken = self._is_taken
                either = ~taken | holds if holds_at(holds, self._least) else taken & holds
                joined[holds] = in_short(either, self._writer.traces[0].sizes)
        return formula.xreplace(joined | self._symbols)

    def _needs(self, step: Step) -> bool:
        return all(step in self._writer.needed[trace] for trace in self._traces)

    def _is_outside(self, step: Step) -> bool:
        is_given = step.node.op in ("placeholder", "get_attr") and not isinstance(step, Either)
        return is_given or bool(self._parent and self._parent._needs(step))

    def _choose(self, group: Sequence[Step], trace: int) -> None:
        later = self._traces - {trace}
        if not later or trace not in self._traces:
            self.nodes |= {step: self._value(step.operands[bool(later)]) for step in group}
            return
        writer = self._writer
        condition = writer.traces[trace].region
        sides = []
        for side, (traces, holds) in enumerate(
            [(frozenset([trace]), condition), (later, ~condition)]
        ):
            is_taken = in_short(self._is_taken & holds, writer.traces[0].sizes)
            scope = _Scope(writer, traces, is_taken, self)
            sides.append(scope.write([step.operands[side] for step in group]))
        for step, *values in zip(group, *sides, strict=True):
            args = writer.size(condition), *values, list(map(self._value, step.shapes[0]))
            self.nodes[step] = writer.add(choices.choose, args, self._traced(step), step.node)

    def _value(self, operand: Any) -> Any:
        if isinstance(operand, sympy.Basic):
            return self._writer.size(self._here(operand))
        if isinstance(operand, Body):
            return self._writer.body(operand)
        if not isinstance(operand, Step):
            return operand
        if operand.weight is not None:
            return self._writer.weight(operand)
        if operand not in self.nodes:
            assert self._parent is not None
            if not isinstance(traced(operand.node), torch.Tensor):
                return self._parent._value(operand)  # Its items enter one by one.
            self._check(operand)
            args = self._parent._value(operand), list(map(self._value, operand.shapes[0]))
            value = self._traced(operand)
            self.nodes[operand] = self._writer.add(choices.fit, args, value, operand.node)
        return self.nodes[operand]

    def _check(self, step: Step) -> None:
        if "as_strided" in str(step.node.target):
            raise CannotShare("as_strided depends on a layout")
        symbols = {s for shape in step.shapes for n in shape for s in n.free_symbols}
        is_data_dependent = not step.shapes or not symbols <= self._writer.sizes.sources.keys()
        if is_data_dependent and (self._parent or _is_choice(step.shapes)):
            raise CannotShare("they differ where a size depends on values")

    def _traced(self, step: Step) -> Any:
        shapes = iter(step.shapes)
        is_firsts = step.node.graph is self._writer.traces[0].graph

        def reshaped(x: torch.Tensor) -> Any:
            shape = tuple(map(self._here, next(shapes)))
            is_same = is_firsts and shape == tuple(map(expression_of, x.shape))
            return x if is_same else self._writer.tensor(shape, x.dtype, x.device)

        return pytree.tree_map_only(torch.Tensor, reshaped, traced(step.node))


def _is_choice(shapes: Iterable[Iterable[sympy.Expr]]) -> bool:
    return any(n.has(Where) for shape in shapes for n in shape)


def _behind(
    roots: Sequence[Step], traces: Traces, stops: Callable[[Step], bool] = lambda step: False
) -> Iterable[Step]:
    """The steps that any of `traces` needs for `roots`."""
    found, pending = set(), list(roots)
    while pending:
        if (step := pending.pop()) not in found and not stops(step):
            found.add(step)
            if isinstance(step, Either):
                taken = step.trace in traces, bool(traces - {step.trace})
                pending += (x for x, is_taken in zip(step.sources, taken, strict=True) if is_taken)
            else:
                pending += step.sources
    return found
