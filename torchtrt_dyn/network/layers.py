"""Adding a layer to the network: its name, and the check that TensorRT took it."""

import itertools
from typing import Any

import torch
from torch.fx import Node

from .._compat import ConversionContext, get_trt_tensor, trt
from .dtypes import TO_TENSORRT


class Layers:
    """Adds the layers of one network, named after the node that is being converted."""

    def __init__(self, ctx: ConversionContext) -> None:
        self._ctx = ctx
        self._serial = itertools.count()

    @property
    def node(self) -> Node:
        node: Node = self._ctx.current_node
        return node

    def add(
        self, kind: str, *args: Any, inputs: dict[int, trt.ITensor] | None = None, **settings: Any
    ) -> trt.ITensor:
        """Call `network.add_<kind>(*args)`, then set the layer's further inputs and attributes."""
        layer = self.new(kind, *args)
        for index, tensor in (inputs or {}).items():
            layer.set_input(index, tensor)
        for attribute, value in settings.items():
            setattr(layer, attribute, value)
        if self._ctx.requires_output_allocator:
            # TensorRT can fail to infer a size from a value, unless it is asked layer by layer.
            _ = layer.get_output(0).shape
        return layer.get_output(0)

    def constant(self, value: torch.Tensor) -> trt.ITensor:
        if value.dtype == torch.int8:  # TensorRT would take it for quantized weights.
            return self.add("cast", self.constant(value.int()), trt.DataType.INT8)
        # Torch-TensorRT keeps the memory alive until the build, and lists it for refit.
        return get_trt_tensor(self._ctx, value, self._name("constant"))

    def cast(self, x: trt.ITensor, dtype: torch.dtype) -> trt.ITensor:
        target = TO_TENSORRT[dtype]
        if x.dtype == target:
            return x
        if trt.DataType.FP8 not in (x.dtype, target):
            return self.add("cast", x, target)
        # TensorRT casts neither to nor from fp8. A scale of one makes these exact.
        one = self.constant(torch.ones((), dtype=torch.float16, device="cpu"))
        return self.add("quantize" if target == trt.DataType.FP8 else "dequantize", x, one, target)

    def ask_for_output_allocator(self) -> None:
        """Have the runtime allocate each output when the engine asks for it, not beforehand."""
        self._ctx.requires_output_allocator = True

    def assertion(self, condition: trt.ITensor, message: str) -> None:
        self.new("assertion", condition, message)

    def new(self, kind: str, *args: Any, owner: Any = None) -> trt.ILayer:
        """The layer itself. Its `owner` is the network, or a loop."""
        layer = getattr(owner or self._ctx.net, f"add_{kind}")(*args)
        if layer is None:
            raise ValueError(f"TensorRT refused a {kind} layer; its log says why")
        layer.name = self._name(kind)
        return layer

    def _name(self, kind: str) -> str:
        # Refit finds constants by name, so a name depends on the graph alone.
        return f"[{kind.upper()}]-[torchtrt_dyn]-[{self.node.name}#{next(self._serial)}]"
