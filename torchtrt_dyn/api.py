"""From a model and its `Input`s to an exported program, and on to an engine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from . import progress
from .blockers import warn
from .capture.methods import as_module
from .capture.request import Request
from .capture.trace import capture
from .compiler.driver import compile_program
from .compiler.known_settings import refuse_unknown
from .errors import UsageError


def export(
    model: Callable[..., Any],
    inputs: Any = (),
    kwarg_inputs: Mapping[str, Any] | None = None,
    *,
    samples: Iterable[Any] | None = None,
    equal: Sequence[Sequence[str]] = (),
    multiple_of: Mapping[str, int] | None = None,
    waive: Iterable[str] = (),
) -> ExportedProgram:
    """Trace a model for a range of sizes, into a program that can be saved or compiled.

    Args:
        model: The model, in evaluation mode, or one of its methods, such as `vae.decode`.
        inputs: The arguments of `forward`. Each tensor is a `torch_tensorrt.Input` with a range of
            shapes or, for one fixed shape, an example.
        kwarg_inputs: Its keyword arguments, in the same way.
        samples: Calls of your own, each a tuple of arguments or a dict of keywords. The model is
            traced on one of them. With no inputs, each range is the one that they span.
        equal: Groups of sizes that are always equal: `[("x.shape[0]", "mask.shape[0]")]`.
        multiple_of: Sizes that are always multiples of a number: `{"x.shape[2]": 8}`.
        waive: Lines with an `if` on a size whose two sides give one answer: `["model.py:12"]`.

    Example:
        >>> samples = [(torch.rand(1, 4),), (torch.rand(8, 4),)]
        >>> program = torchtrt_dyn.export(torch.nn.Linear(4, 2), samples=samples)
        >>> program.module()(torch.rand(5, 4)).shape
        torch.Size([5, 2])
    """
    module = as_module(model)
    asked: Any = {"samples": samples, "equal": equal, "multiple_of": multiple_of, "waive": waive}
    trace = capture(module, Request(module, inputs, kwarg_inputs, **asked, needs_weights=False))
    warn(*trace.narrowed_ranges())
    return trace.program


@progress.showing()
def compile(
    model: Callable[..., Any],
    inputs: Any = (),
    kwarg_inputs: Mapping[str, Any] | None = None,
    *,
    samples: Iterable[Any] | None = None,
    equal: Sequence[Sequence[str]] = (),
    multiple_of: Mapping[str, int] | None = None,
    waive: Iterable[str] = (),
    **settings: Any,
) -> torch.nn.Module:
    """Make a module that runs a model in TensorRT, for a range of sizes. It needs a GPU.

    Args:
        model, inputs, kwarg_inputs, samples, equal, multiple_of, waive: As for `export`.
        settings: Those of `torch_tensorrt.dynamo.compile`, such as `enable_autocast=True`.

    Example:
        >>> model = torch.nn.Linear(4, 2).cuda()
        >>> samples = [(torch.rand(1, 4).cuda(),), (torch.rand(8, 4).cuda(),)]
        >>> engine = torchtrt_dyn.compile(model, samples=samples, min_block_size=1)
        >>> engine(torch.rand(5, 4).cuda()).shape
        torch.Size([5, 2])
    """
    refuse_unknown(settings)
    module, inputs = as_module(model), settings.pop("arg_inputs", inputs)
    asked: Any = {"samples": samples, "equal": equal, "multiple_of": multiple_of, "waive": waive}
    request = Request(module, inputs, kwarg_inputs, **asked)
    _require_a_gpu()
    trace = capture(module, request)
    warn(*trace.replaced)  # Compiling tells of the guards.
    program = trace.program
    args, kwargs = program.example_inputs
    return compile_program(program, args, kwargs, settings)


def _require_a_gpu() -> None:
    try:
        torch.cuda.current_device()
    except (AssertionError, RuntimeError):
        raise UsageError(
            "torchtrt_dyn.compile needs a GPU, and PyTorch finds none. Without one, call "
            "report = torchtrt_dyn.check(...) with the same arguments: report.run(...) then "
            "evaluates what was built on the CPU, and report.save_engine(...) writes the plan."
        ) from None


def export_for_stock(
    stock: Callable[..., ExportedProgram],
    model: torch.nn.Module,
    inputs: Any,
    *,
    kwarg_inputs: Any = None,
    **settings: Any,
) -> ExportedProgram:
    """For `torch_tensorrt.compile`, which refuses an `Input` that is wider than its program."""
    if settings.get("strict"):
        return stock(model, inputs, kwarg_inputs=kwarg_inputs, **settings)
    request = Request(model, inputs, kwarg_inputs)
    trace = capture(model, request)
    for axis in trace.sizes.axes:
        size = request.sizes.get(str(axis))
        if size and trace.sizes.ends(axis) != (size.span.min, size.span.max):
            raise UsageError("\n".join(map(str, trace.replaced)))
    warn(*trace.replaced)  # Compiling tells of the guards.
    return trace.program
