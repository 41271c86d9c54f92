"""Adding a layer to the network: its name, and the check that TensorRT took it."""

import itertools
from typing import Any

import torch

from ._compat import ConversionContext, get_trt_tensor, trt


class Layers:
    """Adds the layers of one network, named after the node that is being converted."""

    def __init__(self, ctx: ConversionContext) -> None:
        self._ctx = ctx
        self._serial = itertools.count()

    def add(
        self, kind: str, *args: Any, inputs: dict[int, trt.ITensor] | None = None, **settings: Any
    ) -> trt.ITensor:
        """Call `network.add_<kind>(*args)`, then set the layer's further inputs and attributes."""
        layer = getattr(self._ctx.net, f"add_{kind}")(*args)
        if layer is None:
            raise ValueError(f"TensorRT refused a {kind} layer; its log says why")
        layer.name = self._name(kind)
        for index, tensor in (inputs or {}).items():
            layer.set_input(index, tensor)
        for attribute, value in settings.items():
            setattr(layer, attribute, value)
        return layer.get_output(0)

    def constant(self, value: torch.Tensor) -> trt.ITensor:
        if value.dtype == torch.int8:  # TensorRT would take it for quantized weights.
            return self.add("cast", self.constant(value.int()), trt.DataType.INT8)
        # Torch-TensorRT keeps the memory alive until the build, and lists it for refit.
        return get_trt_tensor(self._ctx, value, self._name("constant"))

    def _name(self, kind: str) -> str:
        # Refit finds constants by name, so a name depends on the graph alone.
        node = self._ctx.current_node
        return f"[{kind.upper()}]-[torchtrt_dyn]-[{node.name}#{next(self._serial)}]"
