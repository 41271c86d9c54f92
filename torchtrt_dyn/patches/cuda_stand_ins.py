"""What Torch-TensorRT's Python runtime asks of CUDA and of TensorRT, in a process with no GPU.

Only that runtime's own modules see these. They last, because an engine is called after its build.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch

from .._compat import RELEASE, trt
from ..intercepting import Args, Func, Intercepting, Kwargs
from ..runtime.cpu.engine import Runtime

_RUNTIME = "torch_tensorrt.dynamo.runtime"


class Shadow:
    """A module, but for some of its names."""

    def __init__(self, module: object, **names: Any) -> None:
        vars(self).update(names, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class _Stream:
    cuda_stream = 0

    def __init__(self, *_: object) -> None:
        pass

    def wait_stream(self, other: object) -> None:
        """The evaluation has ended before it returns."""

    def synchronize(self) -> None:
        """Likewise."""


class _OnCuda(Intercepting):
    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        if func == torch.Tensor.is_cuda.__get__:  # type: ignore[attr-defined]
            return True
        return args[0] if func is torch.Tensor.cuda else func(*args, **kwargs)


def _taking_cpu_tensors(forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def run(*args: Any) -> Any:
        with _OnCuda():
            return forward(*args)

    return run


TENSORRT = Shadow(trt, Runtime=Runtime)
_STREAM = _Stream()
_CUDA = Shadow(
    torch.cuda,
    current_device=lambda: 0,
    get_device_properties=lambda _: SimpleNamespace(major=8, minor=9, name="CPU evaluation"),
    Stream=_Stream,
    current_stream=lambda *_: _STREAM,
    default_stream=lambda *_: _STREAM,
    stream=nullcontext,
)
_TORCH = Shadow(
    torch,
    cuda=_CUDA,
    empty=lambda *args, **kwargs: torch.empty(*args, **kwargs | {"device": "cpu"}),
)


@cache
def stand_in_for_cuda() -> None:
    if RELEASE >= (2, 14):
        engine: Any = import_module(f"{_RUNTIME}._TRTEngine")
        wrapper: Any = import_module(f"{_RUNTIME}._TorchTensorRTModule")
        kind = wrapper.TorchTensorRTModule
        others = [wrapper, import_module(f"{_RUNTIME}._serialized_engine_layout")]
        # That file holds a GPU's kernels.
        kind._resolve_runtime_cache = lambda _, settings: settings.merge(runtime_cache=None)
    else:
        engine, others = import_module(f"{_RUNTIME}._PythonTorchTensorRTModule"), []
        kind = engine.PythonTorchTensorRTModule
    for module in (engine, *others, import_module("torch_tensorrt.dynamo._defaults")):
        vars(module)["torch"] = _TORCH
    engine.trt, kind.forward = TENSORRT, _taking_cpu_tensors(kind.forward)
