"""From a program to a graph of the operators that have converters.

The model is not traced again. Only a node that needs it is, and once for all that look alike.
"""

import logging
from inspect import signature
from types import SimpleNamespace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

from .._compat import (
    FakeTensor,
    HigherOrderOperator,
    OpOverload,
    apply_runtime_assertion_pass,
    fake_like,
    filter_decomposition_table,
    get_decompositions,
    is_preservable_composite,
    overriding_composites,
    split_decompositions,
)
from ..about import PACKAGE
from ..capture.ranges import keeping_sizes_apart, wrapping_with_no_guard
from ..capture.scopes import exporting_for_tensorrt
from ..graph.editing import replace_results
from ..graph.functionalization import functionalize
from ..graph.retracing import NeedsWholeTrace, Retracer, call_of, outline

aten = torch.ops.aten

log = logging.getLogger(PACKAGE)


def decomposed(program: ExportedProgram, settings: Any) -> GraphModule:
    """Its inputs are the user's, and it writes to them and to its buffers only at its end."""
    with exporting_for_tensorrt(), keeping_sizes_apart(), wrapping_with_no_guard():
        table = filter_decomposition_table(decompositions_for(settings), program.graph_module)
        try:
            return _node_by_node(program.module(check_guards=False), table)
        except NeedsWholeTrace as reason:
            log.info("The whole program is traced again, because %s.", reason)
        program._guards_code, program._example_inputs = [], None  # Or it would check its inputs.
        module: GraphModule = program.run_decompositions(table).module(check_guards=False)
        return module


def decompositions_for(settings: Any) -> dict[Any, Any]:
    options = {name: getattr(settings, name) for name in signature(get_decompositions).parameters}
    return dict(get_decompositions(**options))


def _node_by_node(module: Any, table: dict[Any, Any]) -> GraphModule:
    composites, others = split_decompositions(dict(table))
    retracer = Retracer(module, others)
    with overriding_composites(composites):
        functionalize(module, retracer)
        module.graph.eliminate_dead_code()
        for node in list(module.graph.nodes):
            if _needs_a_trace(node, table):
                _decompose(node, retracer)
    module.graph.eliminate_dead_code()
    module.delete_all_unused_submodules()
    _give_each_its_own_value(module.graph)
    # As in export, this computes each size once, and from the inputs where it can.
    apply_runtime_assertion_pass(module, SimpleNamespace())  # type: ignore[arg-type]
    return module  # type: ignore[no-any-return]


def _needs_a_trace(node: Node, table: dict[Any, Any]) -> bool:
    target = node.target
    if node.op != "call_function" or node._erased or target is aten.copy_.default:
        return False
    if not isinstance(target, OpOverload):
        return isinstance(target, HigherOrderOperator)
    is_composite = target._can_decompose() and not is_preservable_composite(target)
    return is_composite or target in table or target is aten.lift_fresh_copy.default


def _decompose(node: Node, retracer: Retracer) -> None:
    operands = node.all_input_nodes

    def call(*values: Any) -> Any:
        return call_of(node, dict(zip(operands, values, strict=True)))

    key = outline(node, {operand: place for place, operand in enumerate(operands)})
    replace_results(node, retracer.inline(node, call, key, operands))


def _give_each_its_own_value(graph: Graph) -> None:
    """A later trace would take two nodes with one fake tensor for one.

    And where tensors seem to share memory, a change to one has all that follows inferred again.
    """
    seen = set()
    for node in graph.nodes:
        if isinstance(x := node.meta.get("val"), FakeTensor):
            if id(x) in seen and node.op == "call_function":
                node.meta["val"] = fake_like(x)
            seen.add(id(x))
