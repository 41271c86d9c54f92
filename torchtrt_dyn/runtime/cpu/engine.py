"""Torch-TensorRT's real pipeline and TensorRT's real builder, up to where a GPU would be needed."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._compat import IS_RTX, TENSORRT_LOG, TRTInterpreter, conversion, member_since, trt
from ...errors import EngineError
from ..gpus import able_to_run, aim_at
from .dying_builder import build_apart
from .network import Network
from .runtime import bound_inputs, returned_outputs, with_numbers, without_trailing_aliases


class CpuEngine(torch.nn.Module):
    """Takes the place of a loaded engine: it has the real plan, and evaluates the network."""

    def __init__(
        self,
        graph: GraphModule,
        inputs: Any,
        settings: Any,
        gpus: Sequence[int] = (),
        builds_apart: bool = False,
        **_: Any,
    ) -> None:
        super().__init__()
        self.symbolic_shape_expressions = conversion.extract_symbolic_shape_expressions(graph)
        dtypes = conversion.infer_module_output_dtypes(graph, settings.truncate_double)
        interpreter = TRTInterpreter(graph, inputs, dtypes, compilation_settings=settings)
        interpreter.garbage_collect_values = False
        interpreter._construct_trt_network_def()
        config = interpreter._populate_trt_builder_config()
        self.gpus = able_to_run(interpreter.ctx.net, gpus)
        if IS_RTX and (gpus or not member_since((2, 15), settings, "target_compute_capabilities")):
            aim_at(config, self.gpus)  # 2.15 would build for the GPU of this machine.
        with tensorrt_errors() as errors:
            build = (
                build_apart if builds_apart else type(interpreter.builder).build_serialized_network
            )
            plan = build(interpreter.builder, interpreter.ctx.net, config)
        if plan is None and any("generateForCurrent" in error for error in errors):
            raise EngineError(
                f"TensorRT-RTX {trt.__version__} needs a GPU to build this, as it does for all "
                "that is quantized. With no GPU, install TensorRT-RTX 1.6."
            )
        if plan is None:
            raise EngineError(f"TensorRT could not build the engine: {'; '.join(errors)}")
        if interpreter.ctx.requires_output_allocator and member_since(
            (2, 14), interpreter, "_aliased_io"
        ):
            raise EngineError("the runtime cannot alias an output that it allocates on demand")
        self._profile: int | None = 0
        self.serialized_engine = bytes(plan)
        self.input_specs = inputs
        self.requires_output_allocator: bool = interpreter.ctx.requires_output_allocator
        self._context = interpreter.ctx  # It keeps the weights alive.
        self.converted: dict[Node, Any] = interpreter.env
        self.network = Network(interpreter.ctx.net, interpreter.ctx.weight_refit_map)

    def forward(self, *inputs: torch.Tensor | int) -> Any:
        outputs = self.network.evaluate(self.bound(inputs))
        outputs = returned_outputs(outputs, self.requires_output_allocator)
        outputs = without_trailing_aliases(outputs, self.network)
        outputs = with_numbers(outputs, self.symbolic_shape_expressions)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def bound(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        return bound_inputs(self.network.inputs, self.input_specs, inputs, self._profile)

    def set_optimization_profile(self, profile: int | str | None) -> None:
        self._profile = None if profile == "auto" else int(profile or 0)

    def set_output_tensors_as_unowned(self, enabled: bool) -> None:
        """Torch-TensorRT calls this on each engine. Every evaluation makes new tensors anyway."""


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
