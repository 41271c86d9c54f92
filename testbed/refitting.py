"""Refit with no GPU, for tests: the builder makes a plain plan, and the evaluation is refitted.

It shows that each weight is found by its name. No plan holds the new weights.
"""

import copy
import ctypes
import uuid
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch_tensorrt.dynamo import _refit

from torchtrt_dyn._compat import TRTInterpreter, conversion, trt
from torchtrt_dyn.patches.cuda_stand_ins import Shadow
from torchtrt_dyn.runtime import plans
from torchtrt_dyn.runtime.cpu.engine import CpuEngine, Runtime
from torchtrt_dyn.runtime.cpu.network import Network

from .rows import CPU, DEVICE

_ROLES = {
    "CONSTANT": "weights",
    **{role.upper(): role for role in ("kernel", "bias", "scale", "shift")},
}


class Refitter:
    def __init__(self, engine, logger):
        self.engine, self.weights = engine, {}

    def get_all_weights(self):
        return list(self.engine.network.weights)

    def set_named_weights(self, name, weights, location):
        old, (_, address, count) = self.engine.network.weights[name], weights
        assert count == old.numel(), f"{name} has {old.numel()} values, not {count}"
        memory = bytearray(ctypes.string_at(address, old.nbytes))
        self.weights[name] = (
            torch.frombuffer(memory, dtype=old.dtype).view(old.shape) if count else old
        )
        return True

    def refit_cuda_engine(self):
        network = self.engine.network = Network(self.engine.network._net, self.weights)
        for layer in network.layers:
            for role, attribute in _ROLES.items():
                # TensorRT's own are the old ones.
                if f"{layer.name} {role}" in self.weights:
                    old = getattr(layer, attribute)
                    vars(layer)[attribute] = SimpleNamespace(size=old.size, dtype=old.dtype)
        return True


class CopyingRuntime(Runtime):
    """A refit of what it returns leaves other modules as they are."""

    def deserialize_cuda_engine(self, plan):
        return copy.copy(super().deserialize_cuda_engine(plan))


def _serialize(engine, config):
    Runtime.note(plan := b"ftrt" + uuid.uuid4().bytes, copy.copy(engine))
    return plan


@contextmanager
def as_with_a_gpu():
    """Inside `compiling`. Refit, the engine cache and `torchtrt_dyn.load` then work with none."""
    populate = TRTInterpreter._populate_trt_builder_config

    def without_refit(*args, **kwargs):
        config = populate(*args, **kwargs)
        config.clear_flag(trt.BuilderFlag.REFIT)
        return config

    tensorrt = Shadow(trt, Runtime=CopyingRuntime, Refitter=Refitter, Weights=lambda *given: given)
    flags = SimpleNamespace(set_flag=lambda _: None, clear_flag=lambda _: None)
    changes = [
        (TRTInterpreter, "_populate_trt_builder_config", without_refit),
        (
            Runtime,
            "engines",
            dict(Runtime.engines),
        ),  # The cache needs them after their modules are gone.
        (CpuEngine, "create_serialization_config", lambda _: flags),
        (CpuEngine, "serialize_with_config", _serialize),
        *((module, "trt", tensorrt) for module in (_refit, conversion, plans)),
    ]
    with ExitStack() as stack:
        for change in changes if DEVICE == CPU else ():
            stack.enter_context(patch.object(*change, create=True))
        yield
