"""Having a model take the path that it takes on a GPU, while its tensors stay on the CPU.

Its own code is told that they are on "cuda". Fake CUDA tensors would do for the trace, but the
reference needs values, and must take the same path.
"""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar
from unittest.mock import patch

import torch

from .._compat import FakeTensor, GuardOnDataDependentSymNode
from .._importing import answering_device_queries
from ..about import PACKAGE
from ..compile_lock import compile_lock
from ..decompositions.fused_on_cuda import matmul_into
from ..errors import UsageError, summary
from ..intercepting import Args, Func, Intercepting, Kwargs, by_position

Result = TypeVar("Result")

log = logging.getLogger(PACKAGE)

_CPU, _CUDA = torch.device("cpu"), torch.device("cuda", 0)
_REAL_DEVICE = vars(FakeTensor)["device"]
_ANSWERS = {"device": _CUDA, "is_cuda": True, "is_cpu": False}
_PASSING_ON = "__torch_function__", "intercept"
# The code of operators, which must know where a tensor really is.
_TOLD_THE_TRUTH = (
    "torch.",
    "torchvision.ops.",
    "torchao.",
    "modelopt.",
    "transformers.integrations.moe.",
    f"{PACKAGE}.",
)


def traced_as_on_cuda(model: torch.nn.Module, trace: Callable[[], Result]) -> Result:
    """`trace()`, with `model` left so that each later call of it takes the same path."""
    calls: list[ExitStack] = []

    def enter(*_: object) -> None:
        calls.append(stack := ExitStack())
        stack.enter_context(_pretending())

    def leave(*_: object) -> None:
        if calls:  # An earlier hook may have raised.
            calls.pop().close()

    hooks = (
        model.register_forward_pre_hook(enter),
        model.register_forward_hook(leave, always_call=True),
    )
    try:
        return trace()
    except (UsageError, GuardOnDataDependentSymNode):
        raise
    except Exception as error:  # The model may need more of a GPU than its name.
        problem = summary(error)
    finally:
        while calls:
            leave()
    for hook in hooks:
        hook.remove()
    result = trace()
    log.warning(
        "The model's path on a GPU cannot be traced without one, so its path on the CPU is "
        "checked in its place: %s",
        problem,
    )
    return result


@contextmanager
def _pretending() -> Iterator[None]:
    thread = threading.get_ident()

    def device(x: FakeTensor) -> Any:
        is_ours = threading.get_ident() == thread and _is_asked_by_the_model()
        return _CUDA if is_ours else _REAL_DEVICE.fget(x)

    with (
        compile_lock(),
        patch.object(FakeTensor, "device", property(device, _REAL_DEVICE.fset)),
        answering_device_queries(),
        _OnCuda(),
    ):
        yield


def _is_asked_by_the_model(getter: object = None) -> bool:
    asker = sys._getframe(2)
    # Other modes only pass the question on.
    while getter and asker.f_back and asker.f_code.co_name in _PASSING_ON:
        if asker.f_locals.get("func") != getter:
            break
        asker = asker.f_back
    return not f"{asker.f_globals.get('__name__')}.".startswith(_TOLD_THE_TRUTH)


class _OnCuda(Intercepting):
    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "").strip("_")
        if name == "get":
            asked = getattr(func.__self__, "__name__", None)  # type: ignore[attr-defined]
            if asked in _ANSWERS and _is_asked_by_the_model(func):
                return _ANSWERS[asked]
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to:
            args = list(map(_on_cpu, args))
        if "device" in kwargs:
            kwargs = {**kwargs, "device": _on_cpu(kwargs["device"])}
        if name in ("mm", "bmm") and "out_dtype" in kwargs:  # The CPU has no such kernel.
            return matmul_into(*args, **kwargs)
        if name == "histc":
            args, kwargs = by_position(["input"], args, kwargs)
        if name == "histc" and not args[0].is_floating_point():  # Only CUDA's takes integers.
            return func(args[0].float(), *args[1:], **kwargs).to(args[0].dtype)
        return func(*args, **kwargs)


def _on_cpu(device: Any) -> Any:
    is_cuda = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return _CPU if is_cuda else device
