"""TensorRT's engine, with the real plan in it and the CPU evaluation behind it."""

import hashlib
from collections.abc import Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import torch
from torch.fx import Node

from ..._compat import trt
from ...errors import EngineError
from ...shapes.input_sizes import profiles_of
from .context import Context, refuse_misfits
from .network import Network


class CpuEngine:
    """It has the part of `ICudaEngine` that Torch-TensorRT uses."""

    streamable_weights_size = device_memory_size_v2 = 0

    def __init__(self, interpreter: Any, serialized: Any, gpus: Sequence[int]) -> None:
        ctx, module = interpreter.ctx, interpreter.module
        self.serialized, self.gpus, self.name = serialized, gpus, ctx.net.name
        self.plan: Any = None  # If what is serialized only stands for it.
        self.input_specs = list(interpreter.input_specs)
        self.network = Network(ctx.net, dict(ctx.weight_refit_map))
        self.converted: dict[Node, Any] = interpreter.env
        # Torch-TensorRT lets go of these after the build, and the network only points to them.
        self._weights = list(ctx.cpu_weights_reference_holder)
        names = (node.target for node in module.graph.find_nodes(op="get_attr"))
        self.attributes = {name: attrgetter(name)(module) for name in names}
        self._tensors = {x.name: x for x in (*self.network.inputs, *self.network.outputs)}
        self.num_io_tensors = len(self._tensors)
        self.num_optimization_profiles = max(
            (len(profiles_of(x)) for x in self.input_specs), default=1
        )

    def bound(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """The arguments of its module, as the network takes them."""
        pairs = zip(self.network.inputs, inputs, strict=True)
        values = [x if torch.is_tensor(x) else torch.tensor(x) for _, x in pairs]
        pairs = zip(self.network.inputs, values, strict=True)
        return [
            x.detach().reshape(tuple(t.shape)) if x.ndim < len(t.shape) else x.detach().contiguous()
            for t, x in pairs
        ]

    def serialize(self) -> Any:
        """Once. A second copy of a large plan would stay in memory."""
        serialized, self.serialized = self.serialized, None
        return serialized

    def get_tensor_name(self, index: int) -> str:
        return str(list(self._tensors)[index])

    def get_tensor_mode(self, name: str) -> Any:
        return (
            trt.TensorIOMode.INPUT
            if self._tensors[name].is_network_input
            else trt.TensorIOMode.OUTPUT
        )

    def get_tensor_dtype(self, name: str) -> Any:
        return self._tensors[name].dtype

    def get_tensor_shape(self, name: str) -> tuple[int, ...]:
        return tuple(self._tensors[name].shape)

    def is_shape_inference_io(self, name: str) -> bool:
        return bool(self._tensors[name].is_network_input and self._tensors[name].is_shape_tensor)

    def get_tensor_profile_shape(self, name: str, profile: int) -> list[tuple[int, ...]]:
        profiles = profiles_of(self.input_specs[list(self._tensors).index(name)])
        return list(zip(*profiles[profile % len(profiles)], strict=True)) or [()] * 3

    def get_tensor_profile_values(self, profile: int, name: str) -> list[tuple[int, ...]]:
        return self.get_tensor_profile_shape(name, profile)

    def get_aliased_input_tensor(self, name: str) -> str | None:
        source = self.network.aliased.get(self._tensors[name])
        return None if source is None else str(source.name)

    def create_runtime_config(self) -> Any:
        return SimpleNamespace(set_execution_context_allocation_strategy=lambda strategy: None)

    def create_execution_context(self, *_: object) -> Context:
        return Context(self)


class Runtime:
    """No plan can be read with no GPU. So this finds the engine that the plan came from."""

    engines: ClassVar[Any] = WeakValueDictionary()

    def __init__(self, logger: object = None) -> None:
        pass

    @classmethod
    def note(cls, plan: Any, engine: CpuEngine) -> None:
        cls.engines[hashlib.sha256(plan).digest()] = engine

    def deserialize_cuda_engine(self, plan: Any) -> CpuEngine:
        holders = (x for x in self.engines.values() if x.plan and memoryview(x.plan) == plan)
        if (
            engine := self.engines.get(hashlib.sha256(plan).digest()) or next(holders, None)
        ) is None:
            raise EngineError(
                "With no GPU, a plan runs only beside the module that it was built in."
            )
        return engine  # type: ignore[no-any-return]


class EngineAlone(torch.nn.Module):
    """For a process that has a GPU, where Torch-TensorRT's runtime would put each tensor on it."""

    def __init__(self, built: Any) -> None:
        super().__init__()
        self.serialized_engine = built.serialized_engine
        self.requires_output_allocator = built.requires_output_allocator
        self.engine = Runtime().deserialize_cuda_engine(built.serialized_engine)

    def forward(self, *inputs: Any) -> Any:
        engine, values = self.engine, self.engine.bound(inputs)
        refuse_misfits(engine.network.inputs, engine.input_specs, values)
        outputs = engine.network.evaluate(values)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def set_optimization_profile(self, profile: object) -> None:
        """Any profile will do."""

    def set_output_tensors_as_unowned(self, enabled: bool) -> None:
        """Every evaluation makes new tensors."""


def engine_of(module: Any) -> CpuEngine | None:
    """From 2.14 on, the runtime has an object of its own between the two."""
    engine = getattr(module, "engine", None)
    engine = getattr(engine, "cuda_engine", engine)
    return engine if isinstance(engine, CpuEngine) else None
