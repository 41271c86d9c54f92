"""`contiguous` and `reshape` give a view at some sizes, and a copy at others. A write shows it."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations

import sympy
import torch
from torch.export import ExportedProgram

from ..graph.functionalization import functionalize, is_write, memories_of
from ..graph.nodes import expression_of, model_frame, tensors_of
from ..graph.programs import every_node, with_own_graph
from ..graph.retracing import NeedsWholeTrace, Retracer
from ..shapes.guards.origins import Guard, Origin
from ..shapes.input_sizes import InputSizes
from .ranges import keeping_sizes_apart
from .scopes import exporting_for_tensorrt

aten = torch.ops.aten

_CHOOSING = {aten.contiguous, aten.reshape, aten.reshape_as, aten.flatten, aten.ravel}


def has_writes(program: ExportedProgram) -> bool:
    return any(map(is_write, every_node(program.graph)))


def without_writes(program: ExportedProgram) -> ExportedProgram:
    """A copy in which each write reaches the memory that it reached for the example."""
    if has_writes(program):
        with suppress(NeedsWholeTrace), exporting_for_tensorrt(), keeping_sizes_apart():
            module = (functional := with_own_graph(program)).graph_module
            functionalize(module, Retracer(module, {}))
            module.graph.eliminate_dead_code()
            return functional
    return program


def layout_conditions(program: ExportedProgram, sizes: InputSizes) -> Iterator[Guard]:
    """What held for the example, and may decide whether a write reaches other memory."""
    nodes = list(every_node(program.graph))
    written = {m for node in nodes if is_write(node) for m in memories_of(node)}
    for node in nodes if written and sizes.env else ():
        is_choice = getattr(node.target, "overloadpacket", None) in _CHOOSING
        source = node.all_input_nodes[0] if is_choice else node
        # A `contiguous` that made no copy has left no node, but the view that it was given has.
        is_view = getattr(node.target, "is_view", False)
        if (is_choice or is_view) and written & (memories_of(node) | memories_of(source)):
            for x in tensors_of(source):
                yield from (Guard(c, Origin.BRANCH, model_frame(node)) for c in _order(x, sizes))


def _order(x: torch.Tensor, sizes: InputSizes) -> Iterator[sympy.Basic]:
    """Which axes have a length of 1, and which follow each other with no gap."""
    axes = [
        (expression_of(n), expression_of(step)) for n, step in zip(x.shape, x.stride(), strict=True)
    ]
    sides = [(n, 1) for n, _ in axes] + [(step, 1) for _, step in axes[-1:]]
    sides += [(outer, n * step) for (_, outer), (n, step) in combinations(axes, 2)]
    example = sizes.env.backed_var_to_val
    for a, b in sides:
        if (gap := a - b).free_symbols and gap.free_symbols <= sizes.spans.keys():
            yield sympy.Eq(a, b) if gap.xreplace(example) == 0 else sympy.Ne(a, b)
