"""TensorRT's real builder, for a GPU that is not here. What it builds becomes a `CpuEngine`."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any

import torch

from ..._compat import IS_RTX, TENSORRT_LOG, member_since, trt
from ...errors import EngineError, UsageError
from ..gpus import able_to_run, aim_at
from .dying_builder import build_apart
from .engine import CpuEngine, Runtime


class CpuBuilder:
    def __init__(self, interpreter: Any, gpus: Sequence[int], builds_apart: bool) -> None:
        self._interpreter, self._builder = interpreter, interpreter.builder
        self._gpus, self._builds_apart = gpus, builds_apart

    def __getattr__(self, name: str) -> Any:
        return getattr(self._builder, name)

    def build_serialized_network(self, net: Any, config: Any) -> Any:
        return self.build_engine_with_config(net, config).serialized

    def build_engine_with_config(self, net: Any, config: Any) -> CpuEngine:
        settings, gpus = self._interpreter.compilation_settings, able_to_run(net, self._gpus)
        is_aimed = member_since((2, 15), settings, "target_compute_capabilities")
        if IS_RTX and (self._gpus or not is_aimed):
            aim_at(config, gpus)  # 2.15 would build for the GPU of this machine.
        build = build_apart if self._builds_apart else trt.Builder.build_serialized_network
        with tensorrt_errors() as errors:
            plan = build(self._builder, net, config)
        if plan is None and not settings.immutable_weights and not torch.cuda.is_available():
            raise UsageError(
                "An engine that can be refitted needs a GPU to build. "
                "Leave out immutable_weights=False."
            )
        if plan is None and any("generateForCurrent" in error for error in errors):
            raise EngineError(
                f"TensorRT-RTX {trt.__version__} needs a GPU to build this, as it does for all "
                "that is quantized. With no GPU, install TensorRT-RTX 1.6."
            )
        if plan is None:
            raise EngineError(f"TensorRT could not build the engine: {'; '.join(errors)}")
        # The runtime would copy the plan twice, and with no GPU it only has to find the engine.
        serialized = uuid.uuid4().bytes if self._builds_apart else plan
        self.engine = CpuEngine(self._interpreter, serialized, gpus)
        self.engine.plan = plan if self._builds_apart else None
        Runtime.note(serialized, self.engine)
        return self.engine


@contextmanager
def tensorrt_errors() -> Iterator[list[str]]:
    """Afterwards, the list has TensorRT's messages. They are in no exception, only in its log."""
    handler, messages = BufferingHandler(capacity=10_000), list[str]()
    handler.setLevel(logging.ERROR)
    TENSORRT_LOG.addHandler(handler)
    try:
        yield messages
    finally:
        TENSORRT_LOG.removeHandler(handler)
        messages += dict.fromkeys(record.getMessage().strip() for record in handler.buffer)
