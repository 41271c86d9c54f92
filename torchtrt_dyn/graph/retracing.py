"""Tracing a function of a few nodes into their graph. Calls that look alike share one trace."""

from collections.abc import Callable, Hashable, Mapping
from itertools import count
from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.fx.traceback import preserve_node_meta

from .._compat import (
    FunctionalTensorMode,
    dispatch_functionalize,
    enable_python_dispatcher,
    fake_mode_of,
    make_fx,
    pytree,
    rebind_unbacked,
    was_written,
)
from ..errors import summary
from .nodes import traced

_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool
# What a node knows of its own value. The rest, such as its source line, is its anchor's.
_OF_THE_VALUE = "val", "tensor_meta", "unbacked_bindings", "original_aten"


class NeedsWholeTrace(Exception):
    """The graph does something that a trace of a few nodes cannot follow."""


class Retracer:
    def __init__(self, module: GraphModule, decompositions: Mapping[Any, Any]) -> None:
        self._module, self._decompositions = module, decompositions
        self._mode = fake_mode_of(module)
        self._traces: dict[Hashable, GraphModule] = {}
        self._names = (f"_traced_{number}" for number in count())

    def inline(
        self, anchor: Node, function: Callable[..., Any], key: Hashable, operands: list[Node]
    ) -> Any:
        """Write `function(*operands)` before `anchor`, free of writes, and return its nodes.

        `key` tells the function from others. Only its first operand may be written to.
        """
        values = [self._value(node) for node in operands]
        key = key, tuple(map(_signature, values))
        if (trace := self._traces.get(key)) is None:
            trace = self._trace(anchor, function, values)
            if not any("unbacked_bindings" in node.meta for node in trace.graph.nodes):
                self._traces[key] = trace
        given = [node for node, x in zip(operands, values, strict=True) if _is_traced(x)]
        return self._copy(trace, anchor, given)

    def _value(self, node: Node) -> Any:
        is_known = node.op != "get_attr" or isinstance(traced(node), torch.Tensor)
        return traced(node) if is_known else attrgetter(str(node.target))(self._module)

    def _trace(self, anchor: Node, function: Callable[..., Any], values: list[Any]) -> GraphModule:
        may_write = getattr(getattr(anchor.target, "_schema", None), "is_mutable", False)

        def run(*inputs: Any) -> Any:
            rest = iter(inputs)
            results = function(*(next(rest) if _is_traced(x) else x for x in values))
            if any(map(was_written, inputs[may_write:])):
                raise NeedsWholeTrace(f"{anchor.target} writes to an operand")
            return results

        def functional(*inputs: Any) -> Any:
            results = dispatch_functionalize(run, FunctionalTensorMode(export=True))(*inputs)
            if anchor.meta.get("unbacked_bindings"):
                rebind_unbacked(self._mode.shape_env, anchor, results)
            return results

        with self._mode, enable_python_dispatcher(), torch.no_grad(), preserve_node_meta():
            inputs = pytree.tree_map_only(torch.Tensor, torch.detach, [*filter(_is_traced, values)])
            try:
                trace: GraphModule = make_fx(functional, self._decompositions)(*inputs)
            except Exception as error:  # For one, it may have an effect that must stay in order.
                raise NeedsWholeTrace(
                    f"{anchor.target} by itself raises {summary(error)}"
                ) from error
        return trace

    def _copy(self, trace: GraphModule, anchor: Node, operands: list[Node]) -> Any:
        inputs = trace.graph.find_nodes(op="placeholder")
        copies = dict(zip(inputs, operands, strict=True))
        shared = {name: x for name, x in anchor.meta.items() if name not in _OF_THE_VALUE}
        with anchor.graph.inserting_before(anchor):
            for node in trace.graph.nodes:
                if node.op not in ("placeholder", "output"):
                    copy = copies[node] = anchor.graph.node_copy(node, copies.__getitem__)
                    copy.meta = shared | {k: node.meta[k] for k in _OF_THE_VALUE if k in node.meta}
                if node.op == "get_attr":
                    copy.target = next(n for n in self._names if not hasattr(self._module, n))
                    setattr(self._module, copy.target, getattr(trace, node.target))
        return map_arg(trace.graph.output_node().args[0], copies.__getitem__)


def call_of(node: Any, operands: Mapping[Node, Any]) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), operands.__getitem__)
    return node.target(*args, **kwargs)


def outline(node: Any, places: Mapping[Node, int]) -> tuple[Any, str]:
    """What a node does, given a number for each node that it reads."""
    return node.target, repr(map_arg((node.args, node.kwargs), lambda x: f"%{places[x]}"))


def _is_traced(value: object) -> bool:
    return isinstance(value, torch.Tensor | _SYMBOLIC)


def _signature(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        sizes = (*value.shape, *value.stride(), value.storage_offset())
        return value.dtype, value.device, value.is_conj(), *map(_signature, sizes)
    if isinstance(value, list | tuple):
        raise NeedsWholeTrace("an operator takes the list that another gives")
    return value.node.expr if isinstance(value, _SYMBOLIC) else (type(value), value)
