"""Compiling an exported program: its guards are built into the engine, or warned about."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any
from unittest.mock import patch

from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from .._compat import compiler, keeping_sizes_apart, pytree, refit, with_own_graph
from ..errors import UsageError, warn
from ..graph.input_sizes import InputSizes, repair_loaded_sizes, spans_of
from ..graph.limits import refuse_huge_tensors
from ..patches.profiles import building_profiles_for
from ..switch import setting
from .assertions import assert_guards, assert_relations
from .record import Record, read_program
from .violations import find_violations

_is_enforcing = ContextVar("is_enforcing", default=False)


def enforce_guards() -> AbstractContextManager[None]:
    """Engines compiled inside this block raise at the sizes that their model was not traced for."""
    return setting(_is_enforcing, True)


@contextmanager
def reading_programs() -> Iterator[None]:
    stock = compiler.pre_export_lowering

    def lower(program: ExportedProgram, *args: Any) -> Any:
        refuse_huge_tensors(program.graph)
        repair_loaded_sizes(program)
        # Stock strips the checks from the graph that it is given, which is the user's.
        program = with_own_graph(program)
        sizes = InputSizes(program.graph.find_nodes(op="placeholder"))
        if env := sizes.env:
            read_program(program, env)
            record = Record.of(env)
            record.is_exported = True
            record.asked = sizes.declared(program, record.box_counts) | record.asked
            vars(program)["run_decompositions"] = keeping_sizes_apart()(program.run_decompositions)
        return stock(program, *args)

    with (
        patch.object(compiler, "pre_export_lowering", lower),
        patch.object(refit, "pre_export_lowering", lower),
    ):
        yield


def settling_guards(entry_point: str) -> AbstractContextManager[object]:
    """Before one of the functions that take a lowered graph and the user's `Input`s."""
    stock = getattr(compiler, entry_point)

    def settled(module: GraphModule, *args: Any, **kwargs: Any) -> Any:
        sizes = InputSizes(module.graph.find_nodes(op="placeholder"))
        if not (sizes.env and Record.of(sizes.env).is_exported):
            return stock(module, *args, **kwargs)
        sizes.spans |= Record.of(sizes.env).asked
        specs = _input_specs(module, *(args[:2] or [kwargs["inputs"]]))
        for axis in sizes.axes:
            if axis.index is not None and axis.index < len(spans := spans_of(specs.get(axis.node))):
                sizes.ask(axis, spans[axis.index])
        _settle(module, sizes)
        with building_profiles_for(sizes):
            return stock(module, *args, **kwargs)

    return patch.object(compiler, entry_point, settled)


def _input_specs(module: GraphModule, args: Any, kwargs: Any = None) -> dict[Node, Any]:
    placeholders = module.graph.find_nodes(op="placeholder")
    specs = dict(zip(placeholders, pytree.tree_leaves(args), strict=False))
    return specs | {node: kwargs[node.name] for node in placeholders if node.name in (kwargs or {})}


def _settle(module: GraphModule, sizes: InputSizes) -> None:
    violations = find_violations(module.graph, sizes)
    is_enforcing = _is_enforcing.get()
    enforced = [v for v in violations if v.is_always_enforced or (is_enforcing and v.is_enforced)]
    for violation in enforced:
        if not violation.holds_at(sizes.point("opt")):
            raise UsageError(
                "TensorRT cannot build an engine that refuses its own opt size, so choose "
                f"another. {violation.as_blocker()}"
            )
    assert_guards(module.graph, sizes, enforced)
    if is_enforcing:
        assert_relations(module.graph, sizes)
    module.recompile()
    warn(*(v.as_blocker() for v in violations if not (is_enforcing and v.is_enforced)))
