"""From a graph to its engines.

`compile_program` is the whole path of an exported program. Under `torch.compile`, `backend` makes
the `Compilation` of Dynamo's graph, and calls `build`.
"""

import signal
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule
from torch.fx.graph import CodeGen

from .. import progress, switch
from .._compat import (
    DYNAMO_CONVERTERS,
    RELEASE,
    compile_module,
    interpret_module_to_result,
    prepare_inputs,
    torch_tensorrt,
    unset_fake_temporarily,
)
from ..capture.adapters.caches import caches_as_lists
from ..capture.scopes import tracing_for_tensorrt
from ..capture.steps import CannotShare
from ..compile_lock import compile_lock
from ..errors import UsageError
from ..operators.caches import update_cache
from ..runtime.input_check import Dispatcher
from ..runtime.plans import CHECKS_OUTPUT
from ..shapes.guards.enforcement import enforce
from ..shapes.guards.narrowing import keeping_ranges
from ..signals import raising_on
from .checks import MESSAGES, Checks, assertions, indices_into_integers
from .compilation import Compilation
from .exported import compilation_of
from .interface import KEY, as_the_model_is_called, name_outputs, with_state_in_place
from .lower import lower
from .observer import Observer
from .passes.attention import has_a_loop
from .passes.caches import update_caches_in_place
from .profiles import (
    admitting_least_sizes,
    choose_a_profile_at_each_call,
    with_ranges,
    within_profiles,
)
from .results import Results
from .settings import read_settings
from .specializations import alone, as_one, input_check_between, is_all_for_tensorrt, unanswered
from .writes import Writes


@compile_lock()
def compile_program(
    program: ExportedProgram,
    args: Any,
    kwargs: Any,
    settings: Mapping[str, Any],
    observer: Observer | None = None,
) -> torch.nn.Module:
    """`args` and `kwargs` hold an example or an `Input` for each tensor."""
    if not switch.is_on():
        args, kwargs = caches_as_lists((args, kwargs))
        stock: Callable[..., torch.nn.Module] = torch_tensorrt.dynamo.compile
        return stock(program, arg_inputs=args, kwarg_inputs=kwargs, **settings)
    return build(read_program(program, args, kwargs, settings, observer))


@compile_lock()
@progress.showing()
def build(compilation: Compilation) -> torch.nn.Module:
    """Lower each trace, join them, and have TensorRT build what it has converters for."""
    writes = _lower_each(compilation)
    try:
        return _module(as_one(compilation), writes)
    except Exception as error:  # The builder may also fail on the joined graph.
        if not compilation.others or isinstance(error, UsageError):
            raise
        input_check = input_check_between(compilation, error)  # It tells the observer why.
    return Dispatcher([_module(alone(trace), writes) for trace in compilation.traces], input_check)


@compile_lock()
def read_program(
    program: ExportedProgram,
    args: Any,
    kwargs: Any,
    given: Mapping[str, Any],
    observer: Observer | None = None,
) -> Compilation:
    progress.step("Decomposing the program", is_detail=True)
    settings, engine_cache = read_settings(given, program)
    args, kwargs = (
        prepare_inputs(inputs, disable_memory_format_check=True)
        for inputs in caches_as_lists((args, kwargs))  # Stock knows no other containers.
    )
    compilation = compilation_of(program, settings, args, kwargs)
    for trace in compilation.traces:
        trace.observer = observer or Observer()
        trace.for_stock = {"sample_arg_inputs": (), "engine_cache": engine_cache}
    compilation.for_stock |= {"sample_arg_inputs": args, "sample_kwarg_inputs": kwargs}
    if RELEASE >= (2, 14):  # With it, stock holds each `Input` to the program's ranges.
        compilation.for_stock["graph_signature"] = program.graph_signature
    return compilation


@compile_lock()
def build_plan(compilation: Compilation, takes_buffers: bool) -> Any:
    """For the entry points that return TensorRT's plan, with no module around it."""
    whole, writes = one_graph(compilation)
    with within_profiles(whole):
        for_stock = with_state_in_place(whole, writes, takes_buffers)
        return interpret_module_to_result(whole.module, settings=whole.settings, **for_stock)


@compile_lock()
def one_graph(compilation: Compilation) -> tuple[Compilation, Writes]:
    """The graph that engines are made of. A refit stops here."""
    writes = _lower_each(compilation)
    try:
        whole = as_one(compilation)
    except CannotShare:
        _tell_of_refusals(whole := alone(compilation))
    with within_profiles(whole):
        _settle(whole, writes)
    return whole, writes


def _lower_each(compilation: Compilation) -> Writes:
    progress.step("Lowering the graph", is_detail=True)
    writes = Writes([trace.module for trace in compilation.traces])
    looping = [t for t in compilation.traces if compilation.others and has_a_loop(t.module.graph)]
    checks = Checks(after=len(writes))
    for trace in compilation.traces:
        trace.joins_a_loop, trace.checks = any(other is not trace for other in looping), checks
        trace.codegen = trace.module.graph._codegen
        trace.module.graph.set_codegen(CodeGen())
        writes.lift(trace.module)
    with tracing_for_tensorrt(), keeping_ranges():
        checks.lift([trace.module for trace in compilation.traces], assertions)
    for trace in compilation.traces:
        with within_profiles(trace):
            lower(trace)
    DYNAMO_CONVERTERS.set_compilation_settings(compilation.settings)
    with tracing_for_tensorrt(), keeping_ranges():
        checks.lift([trace.module for trace in compilation.traces], indices_into_integers)
    for trace in compilation.traces:
        trace.observer.sees(trace.module.graph)
    compilation.refused = unanswered(compilation)
    _tell_of_refusals(compilation)
    return writes


def _tell_of_refusals(compilation: Compilation) -> None:
    compilation.observer.refuses_sizes([v.as_blocker() for v in compilation.refused if v.point])


def _settle(compilation: Compilation, writes: Writes) -> None:
    module, settings = compilation.module, compilation.settings
    can_alias = writes and is_all_for_tensorrt(module, settings)
    if can_alias and update_caches_in_place(module.graph, writes.pairs(module)):
        compilation.settings = replace(settings, min_block_size=1)
    if compilation.metadata:
        enforce(module, compilation.sizes, compilation.metadata, compilation.refused)
    if messages := compilation.checks.messages:
        compilation.checks.output_of(module).meta |= {KEY: CHECKS_OUTPUT, MESSAGES: messages}
    module.recompile()
    compilation.observer.sees(module.graph)


def _module(compilation: Compilation, writes: Writes) -> GraphModule:
    with within_profiles(compilation):
        _settle(compilation, writes)
        name_outputs(compilation, writes)
        results = Results(compilation.module)
        sizes, pairs = compilation.sizes, writes.pairs(compilation.module)
        are_in_place = [value.target is update_cache for _, value in pairs]
        compiled = results.as_the_model_returns(_partition_and_convert(compilation))
    compilation.checks.keep(compiled)
    writes.keep(compiled, are_in_place)
    if sizes.several:
        choose_a_profile_at_each_call(compiled)
    return as_the_model_is_called(compiled, compilation, sizes, writes)


def _partition_and_convert(compilation: Compilation) -> GraphModule:
    """Stock's own steps. They ask `dispatch/` about each node, and call the `converters/`."""
    least = admitting_least_sizes(compilation.sizes) if compilation.metadata else nullcontext()
    # What a converter computes from a weight must be a real tensor.
    with least, unset_fake_temporarily(), raising_on(signal.SIGINT, KeyboardInterrupt()):
        compiled: GraphModule = compile_module(
            compilation.module, settings=with_ranges(compilation), **compilation.for_stock
        )
    return compiled
