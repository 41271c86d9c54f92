"""A method of a module, such as `vae.decode`, as a module."""

import inspect
from typing import Any

import torch


def as_module(model: Any) -> Any:
    """Anything else stays as it is."""
    if not (inspect.ismethod(model) and isinstance(model.__self__, torch.nn.Module)):
        return model
    function = model.__func__

    class Method(torch.nn.Module):
        def __init__(self, module: torch.nn.Module) -> None:
            super().__init__()
            self.module, self.training = module, module.training

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return function(self.module, *args, **kwargs)

    is_call = function is torch.nn.Module.__call__
    vars(Method.forward)["__signature__"] = inspect.signature(function)
    return model.__self__ if is_call else Method(model.__self__)
