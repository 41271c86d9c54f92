"""Patches that last while engines are built, or a program is loaded, for a GPU that is not here."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from .._compat import IS_RTX, compiler, pt2_package, pytree, serde, torch_tensorrt
from .._importing import answering_device_queries
from ..compile_lock import compile_lock
from ..errors import UsageError
from ..runtime.cpu.engine import CpuEngine


@contextmanager
def building_for_cpu(gpus: Sequence[int] = (), builds_apart: bool = False) -> Iterator[None]:
    """Inside, Torch-TensorRT keeps tensors on the CPU and makes `CpuEngine`s."""
    if not (IS_RTX or torch.cuda.is_available()):
        raise UsageError(
            "There is no GPU, and only TensorRT-RTX builds engines without one: "
            'install "torchtrt-dyn[rtx]" in place of "torchtrt-dyn[trt]"'
        )
    with (
        answering_device_queries(divmod(min(gpus, default=89), 10)),
        patch.object(torch_tensorrt.Device, "to", lambda self, kind: torch.device("cpu")),
        patch.object(
            compiler, "convert_module", partial(CpuEngine, gpus=gpus, builds_apart=builds_apart)
        ),
    ):
        yield


@contextmanager
def loading_anywhere() -> Iterator[None]:
    """`torch.export.load` needs the exporter's GPU, and every class that the model returns."""
    cpu = torch.device("cpu")
    with compile_lock(), ExitStack() as stack:
        for reader in (serde, pt2_package):
            stack.enter_context(patch.object(reader, "deserialize_device", lambda _: cpu))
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
