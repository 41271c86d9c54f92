"""Torch-TensorRT's real pipeline and TensorRT's real builder, up to where a GPU would be needed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import GraphModule

from .._compat import (
    IS_RTX,
    TENSORRT_LOG,
    compiler,
    convert_to_network,
    torch_tensorrt,
)
from ..errors import EngineError, UsageError
from ..releases import answering_device_queries
from .network import Network


class CpuEngine(torch.nn.Module):
    """Takes the place of a loaded engine: it has the real plan, and evaluates the network."""

    def __init__(self, graph: GraphModule, inputs: Any, settings: Any, **_: Any) -> None:
        super().__init__()
        interpreter, config = convert_to_network(graph, inputs, settings)
        with _tensorrt_errors() as errors:
            plan = interpreter.builder.build_serialized_network(interpreter.ctx.net, config)
            if plan is None:
                causes = "; ".join(r.getMessage() for r in errors if r.levelno >= logging.ERROR)
                raise EngineError(f"TensorRT could not build the engine: {causes}")
        self.serialized_engine = bytes(plan)
        self.network = Network(interpreter.ctx, inputs)

    def forward(self, *inputs: torch.Tensor | int) -> torch.Tensor | tuple[torch.Tensor, ...]:
        outputs = self.network.evaluate(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def set_output_tensors_as_unowned(self, enabled: bool) -> None:
        """Torch-TensorRT calls this on each engine. Every evaluation makes new tensors anyway."""


@contextmanager
def building_for_cpu() -> Iterator[None]:
    """Inside, Torch-TensorRT keeps tensors on the CPU and makes `CpuEngine`s."""
    if not (IS_RTX or torch.cuda.is_available()):
        raise UsageError(
            "There is no GPU, and only TensorRT-RTX builds engines without one: "
            'install "torchtrt-dyn[rtx]" in place of "torchtrt-dyn[trt]"'
        )
    with (
        answering_device_queries(),
        patch.object(torch_tensorrt.Device, "to", lambda self, kind: torch.device("cpu")),
        patch.object(compiler, "convert_module", CpuEngine),
    ):
        yield


@contextmanager
def _tensorrt_errors() -> Iterator[list[logging.LogRecord]]:
    handler = BufferingHandler(capacity=10_000)
    TENSORRT_LOG.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        TENSORRT_LOG.removeHandler(handler)
