"""`refit_module_weights` finds weights by name, so a new graph is lowered as the old one was."""

import contextvars
import copy
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule

from .._compat import stock_utils
from ..about import PACKAGE
from ..capture.snapshot import preserving
from ..compile_lock import compile_lock
from ..errors import UsageError
from ..graph.programs import without_checks
from ..runtime.input_check import Dispatcher
from ..shapes.intervals import PROFILES, Span
from .driver import one_graph
from .exported import compilation_of
from .profiles import RANGES

Stock = Callable[..., Any]

_COMPILATION = "torchtrt_dyn_compilation"


@compile_lock()
def refit(
    stock: Stock,
    compiled_module: Any,
    new_weight_module: ExportedProgram,
    arg_inputs: Any = None,
    kwarg_inputs: Any = None,
    verify_output: bool = False,
    *args: Any,
    **options: Any,
) -> Any:
    if isinstance(compiled_module, Dispatcher):
        raise UsageError(
            "This module holds an engine for each side of a branch, which cannot be refitted. "
            "Compile the new model."
        )
    given = compiled_module, new_weight_module, arg_inputs, kwarg_inputs, False, *args
    # `finish` sets the profiles.
    refitted = contextvars.copy_context().run(stock, *given, **options)
    if verify_output and arg_inputs is not None:
        _verify(refitted, new_weight_module, arg_inputs, kwarg_inputs or {})
    return refitted


def _verify(refitted: Any, program: ExportedProgram, args: Any, kwargs: Any) -> None:
    """Stock's own would call the lowered graph, which takes the state as further inputs."""
    reference = without_checks(program).module(check_guards=False)
    device = next(iter(program.state_dict.values()), torch.empty(0)).device
    args = args if isinstance(args, list | tuple) else [args]
    inputs = [stock_utils.get_torch_inputs(x, device) if x else x for x in (args, kwargs)]
    with torch.no_grad(), preserving(refitted), preserving(reference) as (first, _):
        for name, buffer in refitted.named_buffers():
            buffer.copy_(first.tensors.get(name, first.tensors.get(f"{name}_as_buffer", buffer)))
        results = [m(*(own := copy.deepcopy(inputs))[0], **own[1]) for m in (refitted, reference)]
    if not stock_utils.check_output_equal(*results):
        logging.getLogger(PACKAGE).error("The refitted module differs from the new program.")


class _Decomposed(ExportedProgram):
    """What stock takes for the program of the new weights. The pack has decomposed it."""

    def __init__(self, program: ExportedProgram, settings: Any) -> None:
        self.compilation = compilation_of(program, settings, asked=_ranges_of(settings))

    @property  # type: ignore[misc]
    def graph_module(self) -> GraphModule:
        return GraphModule({}, Graph())  # Stock's passes over a program have nothing left to do.

    def run_decompositions(self, *_: Any, **__: Any) -> "_Decomposed":
        return self

    def module(self, *_: Any, **__: Any) -> GraphModule:
        self.compilation.module.meta[_COMPILATION] = self.compilation
        return self.compilation.module


def _ranges_of(settings: Any) -> list[list[Span]]:
    """An engine that stock has built has none."""
    return [[Span(*span) for span in spans] for spans in vars(settings).get(RANGES, ())]


def decompose(stock: Stock, program: ExportedProgram, settings: Any) -> _Decomposed:
    return _Decomposed(program, settings)


def finish(stock: Stock, module: GraphModule, settings: Any) -> GraphModule:
    whole, _ = one_graph(module.meta.pop(_COMPILATION))
    PROFILES.set(whole.sizes.profiles)
    return whole.module
