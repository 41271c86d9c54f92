"""Tracing a model that has quantizers among its modules."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from ..errors import UsageError


def is_of_modelopt(module: torch.nn.Module) -> bool:
    return any(kind.__module__.startswith("modelopt.") for kind in type(module).__mro__)


def is_fake_quantizer(module: torch.nn.Module) -> bool:
    """PyTorch and torchao each have this class."""
    return any(kind.__name__ == "FakeQuantize" for kind in type(module).__mro__)


def has_quantizers(model: torch.nn.Module) -> bool:
    return any(is_of_modelopt(module) or is_fake_quantizer(module) for module in model.modules())


@contextmanager
def tracing_quantizers(model: torch.nn.Module) -> Iterator[None]:
    with ExitStack() as stack:
        if any(map(is_of_modelopt, model.modules())):
            stack.enter_context(
                import_module("modelopt.torch.quantization.utils").export_torch_mode()
            )
        for name, module in model.named_modules():
            if is_fake_quantizer(module):
                stack.enter_context(patch.object(module, "forward", _as_it_is_set(name, module)))
        yield


def _as_it_is_set(name: str, module: Any) -> Any:
    """It keeps its two switches in tensors, which a trace cannot branch on."""
    if module.observer_enabled.any():
        raise UsageError(
            f"The quantizer {name or 'that is the model'} still observes, so each call changes its "
            "scale. Call model.apply(torch.ao.quantization.disable_observer) first."
        )
    return partial(_fake_quantize, module) if module.fake_quant_enabled.any() else lambda x: x


def _fake_quantize(module: Any, x: Tensor) -> Tensor:
    parameters, observer = (module.scale, module.zero_point), module.activation_post_process
    ends = observer.quant_min, observer.quant_max
    if module.is_per_channel:
        return torch.fake_quantize_per_channel_affine(x, *parameters, module.ch_axis, *ends)
    return torch.fake_quantize_per_tensor_affine(x, *parameters, *ends)
