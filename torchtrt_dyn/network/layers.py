"""Adding a layer to the network: its name, and the check that TensorRT took it."""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from .._compat import ConversionContext, get_trt_tensor, trt
from . import natives
from .dtypes import TO_TENSORRT, TO_TORCH


class Layers:
    """Adds the layers of one network, named after the node that is being converted."""

    def __init__(self, ctx: ConversionContext) -> None:
        self._ctx = ctx
        self._serial = itertools.count()
        self._constants: dict[str, trt.ITensor] = {}
        self._copies: Counter[str] = Counter()
        self.allocator_causes: list[Node] = []
        # Those that may fail while the engine runs. The body of a loop is a graph of its own.
        self.conditions_on_values: dict[Graph, list[trt.ITensor]] = defaultdict(list)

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
        """One that a formula needs. It is named by its value, so no refit can give it another."""
        data = value.contiguous().reshape(-1).view(torch.uint8).numpy()
        digest = hashlib.blake2b(data.tobytes(), digest_size=8).hexdigest()
        name = f"{value.dtype}{list(value.shape)}={digest}"
        if self._ctx.compilation_settings.immutable_weights:
            self._copies[name] += 1
            return self.weights(value, f"{name}#{self._copies[name]}")
        # How often it is needed depends on the ranges, which may be others in a refit.
        if name not in self._constants:
            self._constants[name] = self.weights(value, name)
        return self._constants[name]

    def weights(self, value: torch.Tensor, name: str) -> trt.ITensor:
        """One that comes from the model. A refit finds it by `name`."""
        if value.dtype == torch.int8:  # TensorRT would take it for quantized weights.
            return self.add("cast", self.weights(value.int(), name), trt.DataType.INT8)
        # Torch-TensorRT keeps the memory alive until the build, and lists it for refit.
        return get_trt_tensor(self._ctx, value, f"[CONSTANT]-[torchtrt_dyn]-[{name}]")

    def stored(self, data: torch.Tensor, kind: trt.DataType, shape: torch.Size) -> trt.ITensor:
        """Quantized weights. Only a dequantize layer may read them."""
        layer = self.new(
            "constant", tuple(shape), trt.Weights(kind, data.data_ptr(), shape.numel())
        )
        self._copies[self.node.name] += 1  # A refit finds it by name, whatever came before it.
        layer.name = f"[CONSTANT]-[torchtrt_dyn]-[{self.node.name} {self._copies[self.node.name]}]"
        self._ctx.record_weight(f"{layer.name} CONSTANT", data)
        return layer.get_output(0)

    @property
    def accumulates_in_float32(self) -> bool:
        return bool(self._ctx.compilation_settings.use_fp32_acc)

    def cast(self, x: trt.ITensor, dtype: torch.dtype) -> trt.ITensor:
        target = TO_TENSORRT[dtype]
        if x.dtype == target:
            return x
        if trt.DataType.FP8 not in (x.dtype, target):
            return self.add("cast", x, target)
        # TensorRT casts neither to nor from fp8. A scale of one makes these exact.
        wide = TO_TORCH[x.dtype if target == trt.DataType.FP8 else target]
        one = self.constant(torch.ones((), dtype=wide, device="cpu"))
        return self.add("quantize" if target == trt.DataType.FP8 else "dequantize", x, one, target)

    def ask_for_output_allocator(self) -> None:
        """Have the runtime allocate each output when the engine asks for it, not beforehand."""
        self._ctx.requires_output_allocator = True
        self.allocator_causes.append(self.node)

    def has(self, native: natives.Native) -> bool:
        """The lean runtime, which loads a version-compatible engine, has no plugins."""
        is_lean = self._ctx.compilation_settings.version_compatible
        return native in natives.installed() and not (native.is_plugin and is_lean)

    def plugin(
        self, native: natives.Native, inputs: Sequence[trt.ITensor], **settings: int | float | str
    ) -> list[trt.ITensor]:
        plugin = natives.plugin(native, self._name(native.name), **settings)
        layer = self.new("plugin_v3", list(inputs), [], plugin)
        return [layer.get_output(index) for index in range(layer.num_outputs)]

    def assertion(self, condition: trt.ITensor, message: str) -> None:
        self.new("assertion", condition, message)
        if self._ctx.requires_output_allocator:
            self.conditions_on_values[self.node.graph].append(condition)

    def new(self, kind: str, *args: Any, owner: Any = None) -> trt.ILayer:
        """The layer itself. Its `owner` is the network, or a loop."""
        layer = getattr(owner or self._ctx.net, f"add_{kind}")(*args)
        if layer is None:
            raise ValueError(f"TensorRT refused a {kind} layer; its log says why")
        layer.name = self._name(kind)
        return layer

    def _name(self, kind: str) -> str:
        return f"[{kind.upper()}]-[torchtrt_dyn]-[{self.node.name}#{next(self._serial)}]"
