"""PyTorch is patched only while it traces for TensorRT. These hooks tell when that is.

Each holds Dynamo's own lock, so no other thread traces while a patch is in place.
"""

import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any
from unittest.mock import patch

import torch

from .._compat import (
    InstructionTranslator,
    backends,
    compile_lock,
    compiler,
    export_trace,
    exported_program,
    innermost_backend,
    refit,
)
from ..switch import setting
from .compile_backend import relax_marked_ranges
from .shape_env import asserting_ratios, recording_guards
from .shape_inference import inferring_shapes_over_ranges
from .symbolic_indices import selecting_in_dynamo

_is_inside = ContextVar("is_inside", default=False)
is_own_export = ContextVar("is_own_export", default=False)


@contextmanager
def tracing_for_tensorrt(*more: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    with compile_lock, ExitStack() as stack:
        for change in (
            () if _is_inside.get() else (_collecting_rarely, inferring_shapes_over_ranges, *more)
        ):
            stack.enter_context(change())
        with setting(_is_inside, True):
            yield


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Tracing makes millions of objects, and would spend a tenth of its time on their garbage."""
    first, *others = gc.get_threshold()
    gc.set_threshold(first and max(first, 100_000), *others)
    try:
        yield
    finally:
        gc.set_threshold(first, *others)


@contextmanager
def around_export() -> Iterator[None]:
    """A plain export may be meant for TensorRT too. The ONNX exporter's is not."""

    def scoped(stock: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(stock)
        def run(*args: Any, **kwargs: Any) -> Any:
            # On 2.11 a failed trace leaves its hook there, and Dynamo breaks on it.
            hooks = torch.nn.modules.module._global_buffer_registration_hooks
            with compile_lock, patch.dict(hooks):
                if torch.onnx.is_in_onnx_export():
                    return stock(*args, **kwargs)
                with (
                    nullcontext() if is_own_export.get() else suppress(Exception),
                    tracing_for_tensorrt(recording_guards, asserting_ratios),
                ):
                    return stock(*args, **kwargs)
                # What PyTorch alone can export must not fail because the pack was imported.
                return stock(*args, **kwargs)

        return run

    decompose = exported_program._decompose_exported_program
    with (
        patch.object(export_trace, "_export", scoped(export_trace._export)),
        patch.object(exported_program, "_decompose_exported_program", scoped(decompose)),
    ):
        yield


def around_dynamo() -> AbstractContextManager[object]:
    stock = InstructionTranslator.run

    def run(translator: Any) -> None:
        wrapper = innermost_backend(translator.output.compiler_fn)
        if inspect.getmodule(getattr(wrapper, "compiler_fn", wrapper)) is not backends:
            return stock(translator)
        with tracing_for_tensorrt(selecting_in_dynamo, asserting_ratios, _configuring_dynamo):
            stock(translator)
        relax_marked_ranges(translator.output)

    return patch.object(InstructionTranslator, "run", run)


def _configuring_dynamo() -> Any:
    """An engine takes no Python float, so each value of one is traced as a constant."""
    return torch._dynamo.config.patch(allow_rnn=True, specialize_float=True)


@contextmanager
def around_lowering() -> Iterator[None]:
    """Lowering infers again the shapes of the nodes that a pass has changed."""

    def scoped(stock: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(stock)
        def lower(*args: Any, **kwargs: Any) -> Any:
            with tracing_for_tensorrt():
                return stock(*args, **kwargs)

        return lower

    with ExitStack() as stack:
        for caller in (compiler, refit, backends):
            stack.enter_context(patch.object(caller, "post_lowering", scoped(caller.post_lowering)))
        yield
