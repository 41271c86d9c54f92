"""PyTorch is patched only while it traces for TensorRT. These functions tell when that is.

Each holds Dynamo's own lock, so no other thread traces while a patch is in place.
"""

import gc
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

import torch

from .._compat import (
    BUFFER_HOOKS,
    ShapeEnv,
    backends,
    dynamo_config,
    export_trace,
    export_utils,
    innermost_backend,
)
from ..compile_lock import compile_lock
from .recording import asserting_ratios, recording_guards
from .shape_rules import inferring_shapes_over_ranges
from .shape_rules.unknown_lengths import answering_as_for_a_long_one
from .symbolic_indices import selecting_in_dynamo

_depth = 0  # Only the thread that holds the lock reads it.


@contextmanager
def tracing_for_tensorrt(*more: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
    global _depth
    with compile_lock(), ExitStack() as stack:
        for change in () if _depth else (*_ALWAYS, *more):
            stack.enter_context(change())
        _depth += 1
        try:
            yield
        finally:
            _depth -= 1


def exporting_for_tensorrt() -> AbstractContextManager[None]:
    return tracing_for_tensorrt(recording_guards, asserting_ratios, answering_as_for_a_long_one)


def is_tracing() -> bool:
    return bool(_depth)


def export_over_ranges(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A plain export may be meant for TensorRT too. The ONNX exporter's is not."""
    # On 2.11 a failed trace leaves its hook there, and Dynamo breaks on it.
    with compile_lock(), patch.dict(BUFFER_HOOKS):
        if torch.onnx.is_in_onnx_export():
            return stock(*args, **kwargs)
        with exporting_for_tensorrt():
            return stock(*args, **kwargs)


def translate_over_ranges(stock: Callable[[Any], None], translator: Any) -> None:
    wrapper = innermost_backend(translator.output.compiler_fn)
    if inspect.getmodule(getattr(wrapper, "compiler_fn", wrapper)) is not backends:
        return stock(translator)
    with tracing_for_tensorrt(selecting_in_dynamo, asserting_ratios, _configuring_dynamo):
        stock(translator)
    # A guard inside the range of `mark_dynamic` would be an error. Now it compiles again.
    for tracked in translator.output.tracked_fakes:
        if constraints := getattr(tracked.symbolic_context, "constraint_sizes", None):
            constraints[:] = [None] * len(constraints)


def _configuring_dynamo() -> Any:
    """An engine takes no Python float, so each value of one is traced as a constant."""
    return dynamo_config.patch(allow_rnn=True, specialize_float=True)


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Tracing makes millions of objects, and would spend a tenth of its time on their garbage."""
    first, *others = gc.get_threshold()
    gc.set_threshold(first and max(first, 100_000), *others)
    try:
        yield
    finally:
        gc.set_threshold(first, *others)


def listing_operators_once() -> AbstractContextManager[object]:
    """PyTorch looks up every C++ operator again for each namespace."""
    stock = export_utils._materialize_cpp_cia_ops
    return patch.object(export_utils, "_materialize_cpp_cia_ops", cache(stock))


_ALWAYS = _collecting_rarely, listing_operators_once, inferring_shapes_over_ranges


@contextmanager
def dumping_no_graphs() -> Iterator[None]:
    """A failed export prints all that it has traced, and logs tracebacks. Its error is enough."""
    logs = map(logging.getLogger, ("torch._subclasses.fake_tensor", ShapeEnv.__module__))
    with ExitStack() as stack:
        stack.enter_context(patch.object(export_trace, "print", lambda *_, **__: None, create=True))
        for log in logs:
            stack.enter_context(patch.object(log, "disabled", True))
        yield
