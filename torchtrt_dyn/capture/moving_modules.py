"""`self.layer.to(dtype)` inside `forward`. Export cannot swap a weight, even for itself."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch

from .._compat import FakeTensor


def leaving_modules_where_they_are() -> AbstractContextManager[object]:
    stock: Any = torch.nn.Module._apply

    def apply(
        module: torch.nn.Module, convert: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        held = [*module.parameters(), *module.buffers()]
        is_idle = all(isinstance(x, FakeTensor) and convert(x) is x for x in held)
        return module if held and is_idle else stock(module, convert, *args, **kwargs)

    return patch.object(torch.nn.Module, "_apply", apply)
