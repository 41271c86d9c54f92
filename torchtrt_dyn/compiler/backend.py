"""The backend of `torch.compile`: from Dynamo's graph to its `Compilation`s."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any
from unittest.mock import patch

from torch.fx import GraphModule, Interpreter
from torch.fx.traceback import preserve_node_meta
from torch.utils.weak import WeakIdKeyDictionary

from .._compat import (
    OpOverload,
    aot_export_joint_simple,
    backends,
    detect_fake_mode,
    filter_decomposition_table,
    is_preservable_composite,
    overriding_composites,
)
from ..dispatch.registry import CONVERTERS
from ..errors import UsageError
from ..graph.layouts import keep_the_strides_of_eager
from ..runtime.overlaps import first_overlap
from .decomposition import decompositions_for
from .frozen import weights_among_inputs
from .passes.attention import ATTENTION
from .passes.writes import return_inputs, write_back
from .rebuilding import BUILD_FAILURES, Rebuilder, built_or_eager, leave_to_pytorch, log
from .settings import honoured

Stock = Callable[..., Any]

_NEED_A_PROGRAM = "strip_engine_weights", "release_weights_after_build"

_freezes_weights = WeakIdKeyDictionary()  # By stock's settings, which have no place for it.


def parse_options(stock: Stock, kwargs: Any) -> Any:
    settings, engine_cache = stock(honoured(kwargs.get("options") or kwargs))
    _freezes_weights[settings] = asked = (kwargs.get("options") or kwargs).get(
        "freeze_weights", False
    )
    for name in vars(settings).keys() & _NEED_A_PROGRAM:
        if getattr(settings, name):
            log.warning("torch.compile does not take %s, so it is switched off.", name)
            setattr(settings, name, False)
    if asked not in (True, False):
        raise UsageError(f"freeze_weights must be True or False, not {asked!r}.")
    return settings, engine_cache


def compile_graph(
    stock: Stock, graph: GraphModule, inputs: Any, settings: Any, engine_cache: Any = None
) -> Any:
    own = GraphModule(graph, copy.deepcopy(graph.graph))  # PyTorch runs `graph` if this fails.
    own.meta.update(graph.meta)
    if settings.use_distributed_mode_trace:  # The graph is traced, and its writes are seen to.
        return built_or_eager(lambda: own, inputs, settings, engine_cache)
    keep_the_strides_of_eager(own.graph)
    places = return_inputs(own)
    try:
        traced = _in_aten(own, inputs, settings)
    except BUILD_FAILURES:
        leave_to_pytorch(settings)
        return graph
    written, nodes = write_back(traced, places), graph.graph.find_nodes(op="placeholder")
    weights = weights_among_inputs(graph) if _freezes_weights.get(settings) else set()
    frozen = [i for i, node in enumerate(nodes) if node in weights and i not in written]
    run = Rebuilder(traced, nodes, frozen, settings, engine_cache).start(inputs)
    return _unless_overlapping(run, graph, places, written) if written else run


def _in_aten(graph: GraphModule, inputs: Any, settings: Any) -> GraphModule:
    """As in an export, converters' operators stay whole, and source lines are kept.

    A decomposition table cannot do the first here: a composite such as circular padding has become
    a chain of scatters before the table is consulted.
    """
    operators = {entry.target for entry in CONVERTERS if isinstance(entry.target, OpOverload)}
    composites = filter(is_preservable_composite, {*operators, ATTENTION})
    whole = dict.fromkeys(composites, lambda *_, **__: NotImplemented)
    mode: Any = detect_fake_mode(inputs)
    with patch.object(mode, "allow_non_fake_inputs", True), mode:
        backends.repair_input_aliasing(graph, settings)
        backends.remove_detach(graph, settings)
        table = filter_decomposition_table(decompositions_for(settings), graph)
        with overriding_composites(whole), preserve_node_meta():
            run = Interpreter(graph).run
            traced: Any = aot_export_joint_simple(
                run, inputs, trace_joint=False, decompositions=table
            )
    return traced  # type: ignore[no-any-return]


def _unless_overlapping(
    run: Stock, eager: GraphModule, places: list[int], written: list[int]
) -> Stock:
    """Dynamo uses one graph whether or not its inputs share memory."""
    among = [places.index(place) for place in written]
    tell_once = cache(log.warning)

    def call(*inputs: Any) -> Any:
        if not first_overlap([inputs[place] for place in places], among):
            return run(*inputs)
        tell_once("PyTorch runs this call, because it writes to memory that two inputs share.")
        return eager(*inputs)

    return call
