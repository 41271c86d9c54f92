"""Patches that last while engines are built, or a program is loaded, for a GPU that is not here."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from .._compat import (
    IS_RTX,
    TRTInterpreter,
    compiler,
    conversion,
    pt2_package,
    pytree,
    serde,
    torch_tensorrt,
)
from .._importing import answering_device_queries
from ..compile_lock import compile_lock
from ..errors import UsageError
from ..runtime.cpu.builder import CpuBuilder
from ..runtime.cpu.engine import EngineAlone
from .cuda_stand_ins import TENSORRT, stand_in_for_cuda


@contextmanager
def building_for_cpu(gpus: Sequence[int] = (), builds_apart: bool = False) -> Iterator[None]:
    """Inside, Torch-TensorRT keeps tensors on the CPU, and its modules hold `CpuEngine`s."""
    if not (IS_RTX or torch.cuda.is_available()):
        raise UsageError(
            "There is no GPU, and only TensorRT-RTX builds engines without one: "
            'install "torchtrt-dyn[rtx]" in place of "torchtrt-dyn[trt]"'
        )
    run, latest = TRTInterpreter.run, list[Any]()  # An engine must last until its module holds it.

    def run_for_cpu(interpreter: Any, *args: Any, **kwargs: Any) -> Any:
        interpreter.garbage_collect_values = False
        with patch.object(interpreter, "builder", CpuBuilder(interpreter, gpus, builds_apart)):
            latest[:] = [run(interpreter, *args, **kwargs)]
        return latest[0]

    with ExitStack() as stack:
        stack.enter_context(answering_device_queries(divmod(min(gpus, default=89), 10)))
        for owner, name, replacement in (
            (torch_tensorrt.Device, "to", _on_the_cpu(torch_tensorrt.Device.to)),
            (TRTInterpreter, "run", run_for_cpu),
            (sys.modules[TRTInterpreter.__module__], "trt", TENSORRT),
            (conversion, "release_host_and_device_memory", lambda: None),  # It collects garbage.
        ):
            stack.enter_context(patch.object(owner, name, replacement))
        if torch.cuda.is_available() or torch_tensorrt.ENABLED_FEATURES.torch_tensorrt_runtime:
            stack.enter_context(patch.object(compiler, "convert_module", _engine_alone))
        else:
            stand_in_for_cuda()
        yield


def _on_the_cpu(stock: Any) -> Any:
    return lambda self, kind: torch.device("cpu") if kind is torch.device else stock(self, kind)


def _engine_alone(module: Any, inputs: Any, settings: Any, **_: Any) -> EngineAlone:
    return EngineAlone(conversion.interpret_module_to_result(module, inputs, settings))


@contextmanager
def loading_anywhere() -> Iterator[None]:
    """`torch.export.load` needs the exporter's GPU, and every class that the model returns."""
    cpu = torch.device("cpu")

    def place(saved: Any) -> torch.device:
        """A tensor on the meta device has no values, and must not get zeros."""
        return torch.device("meta") if saved.type == "meta" else cpu

    with compile_lock(), ExitStack() as stack:
        for reader in (serde, pt2_package):
            stack.enter_context(patch.object(reader, "deserialize_device", place))
        stack.enter_context(patch.object(torch, "load", partial(torch.load, map_location=cpu)))
        stack.enter_context(patch.object(serde, "treespec_loads", _spec))
        yield


def _spec(text: str) -> Any:
    """A class that no imported library has registered becomes a dict, or else a tuple."""

    def known(node: dict[str, Any]) -> dict[str, Any]:
        if "children_spec" not in node or node["type"] in (
            None,
            *pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE,
        ):
            return node
        keys = json.loads(node["context"]) if str(node["context"]).startswith("[") else None
        if (
            keys
            and len(keys) == len(node["children_spec"])
            and all(isinstance(k, str) for k in keys)
        ):
            return node | {"type": "builtins.dict"}
        return node | {"type": "builtins.tuple", "context": "null"}

    return pytree.treespec_loads(json.dumps(json.loads(text, object_hook=known)))
