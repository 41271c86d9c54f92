"""From a model and its `Input`s to an exported program, and on to an engine."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.export import ExportedProgram

from .._compat import top_level, torch_tensorrt
from ..errors import UsageError, warn
from ..guards.enforcement import enforce_guards
from .request import Request
from .trace import trace_model


def export(
    model: torch.nn.Module,
    inputs: Any = (),
    kwarg_inputs: Mapping[str, Any] | None = None,
    *,
    equal: Sequence[Sequence[str]] = (),
    multiple_of: Mapping[str, int] | None = None,
) -> ExportedProgram:
    """Export `model` for the ranges of its `torch_tensorrt.Input`s.

    Sizes are named after `forward`'s arguments: `equal=[("x.shape[0]", "mask.shape[0]")]` and
    `multiple_of={"x.shape[2]": 8}`.
    """
    trace = trace_model(model, Request(model, inputs, kwarg_inputs, equal, multiple_of))
    warn(*trace.narrowed_ranges())
    return trace.program


def compile(
    model: torch.nn.Module,
    inputs: Any = (),
    kwarg_inputs: Mapping[str, Any] | None = None,
    *,
    equal: Sequence[Sequence[str]] = (),
    multiple_of: Mapping[str, int] | None = None,
    **settings: Any,
) -> torch.nn.Module:
    """`export`, then `torch_tensorrt.dynamo.compile(**settings)` with guards enforced."""
    request = Request(model, settings.pop("arg_inputs", inputs), kwarg_inputs, equal, multiple_of)
    trace = trace_model(model, request)
    warn(*trace.narrowed_ranges())
    # Torch-TensorRT refuses an `Input` that is wider than its program.
    args, kwargs = (
        trace.program.example_inputs if trace.replaced else (request.args, request.kwargs)
    )
    with enforce_guards():
        compiled: torch.nn.Module = torch_tensorrt.dynamo.compile(
            trace.program, arg_inputs=args, kwarg_inputs=kwargs, **settings
        )
    return compiled


@contextmanager
def exporting_for_stock_compile() -> Iterator[None]:
    """`torch_tensorrt.compile` would refuse every guard that it cannot prove over the range."""
    stock = top_level.dynamo_trace

    def trace(model: Any, inputs: Any, *, kwarg_inputs: Any = None, **settings: Any) -> Any:
        # Stock exports quantized models in a mode of ModelOpt's.
        is_quantized = any(type(m).__module__.startswith("modelopt.") for m in model.modules())
        if is_quantized or settings.get("strict"):
            return stock(model, inputs, kwarg_inputs=kwarg_inputs, **settings)
        request = Request(model, inputs, kwarg_inputs)
        traced = trace_model(model, request)
        for axis in traced.sizes.axes:
            size = request.sizes.get(str(axis))
            if size and traced.sizes.ends(axis) != (size.span.min, size.span.max):
                raise UsageError("\n".join(map(str, traced.replaced)))
        warn(*traced.replaced)  # Compiling tells of the guards.
        return traced.program

    with patch.object(top_level, "dynamo_trace", trace):
        yield
