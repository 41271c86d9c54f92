"""Patches to Torch-TensorRT's backend for `torch.compile`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any
from unittest.mock import patch

from torch.fx import GraphModule, Interpreter
from torch.fx.traceback import preserve_node_meta

from .._compat import (
    OpOverload,
    backends,
    is_preservable_composite,
    overriding_composites,
    unset_fake_temporarily,
)
from ..conversion.registry import CONVERTERS
from ..errors import UsageError
from ..lowering.attention import ATTENTION
from ..lowering.writes import return_written_inputs, writing_back
from ..switch import setting
from .rebuilding import Rebuilder, weights_among_inputs

_FREEZE = "freeze_weights"

_on_traced: ContextVar[Callable[[GraphModule], GraphModule]] = ContextVar(
    "on_traced", default=lambda graph: graph
)


def tracing_like_export() -> AbstractContextManager[object]:
    """Trace as export does: converters' operators whole, and source lines kept.

    A decomposition table cannot do the first here: a composite such as circular padding has become
    a chain of scatters before the table is consulted.
    """
    stock = backends.aot_export_joint_simple

    def trace(graph: Any, *args: Any, **kwargs: Any) -> Any:
        # From 2.15 on, stock passes the interpreter itself.
        run = Interpreter(graph).run if isinstance(graph, GraphModule) else graph
        operators = {entry.target for entry in CONVERTERS if isinstance(entry.target, OpOverload)}
        operators.add(ATTENTION)
        whole = {
            op: lambda *_, **__: NotImplemented for op in operators if is_preservable_composite(op)
        }
        with overriding_composites(whole), preserve_node_meta():
            traced = stock(run, *args, **kwargs)
        return _on_traced.get()(traced)

    return patch.object(backends, "aot_export_joint_simple", trace)


@contextmanager
def rebuilding_on_demand() -> Iterator[None]:
    """Stock builds once, for a profile that no GPU holds, and drops each write to an input."""
    stock, parse = backends._pretraced_backend, backends.parse_dynamo_kwargs

    def parse_options(kwargs: Any) -> Any:
        settings, cache = parse(kwargs)
        freezes = (kwargs.get("options") or kwargs).get(_FREEZE, False)
        if freezes not in (True, False):
            raise UsageError(f"{_FREEZE} must be True or False, not {freezes!r}.")
        if freezes:
            setattr(settings, _FREEZE, True)
        return settings, cache

    def backend(graph: GraphModule, inputs: Any, settings: Any, engine_cache: Any = None) -> Any:
        if settings.use_distributed_mode_trace:
            return stock(graph, inputs, settings, engine_cache)
        written = return_written_inputs(graph)
        weights = weights_among_inputs(graph) if vars(settings).pop(_FREEZE, False) else set()
        rebuilder: Rebuilder | None = None

        def on_traced(traced: GraphModule) -> GraphModule:
            nonlocal rebuilder
            nodes = graph.graph.find_nodes(op="placeholder")
            frozen = [i for i, node in enumerate(nodes) if node in weights and node not in written]
            rebuilder = Rebuilder(traced, nodes, frozen, settings, engine_cache, bool(written))
            return stack.enter_context(rebuilder.preparing(inputs))

        with ExitStack() as stack, setting(_on_traced, on_traced):
            compiled = stock(graph, inputs, settings, engine_cache)
        # Where it fails, stock may answer with the graph that it was given.
        if rebuilder and compiled is not graph:
            compiled = rebuilder.starting_with(compiled, inputs)
        return writing_back(compiled, graph, written)

    with patch.multiple(
        backends,
        _pretraced_backend=backend,
        parse_dynamo_kwargs=parse_options,
        # What a converter computes from a frozen weight must be a real tensor.
        compile_module=unset_fake_temporarily()(backends.compile_module),
    ):
        yield


def relax_marked_ranges(output: Any) -> None:
    """A guard inside the range of `mark_dynamic` would be an error. Now it compiles again."""
    for tracked in output.tracked_fakes:
        constraints = getattr(tracked.symbolic_context, "constraint_sizes", None)
        if constraints:
            constraints[:] = [None] * len(constraints)


def reading_values_anew() -> AbstractContextManager[object]:
    """From 2.14 on, stock builds the example's value in for an input's `.item()`, with no guard.

    The same step drops `.clone()`, so that assigning to a copy changes the original too.
    """
    if not hasattr(backends, "fold_get_attr_item_calls"):
        return nullcontext()
    return patch.object(backends, "fold_get_attr_item_calls", lambda graph, *_: graph)
