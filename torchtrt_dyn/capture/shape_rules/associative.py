"""`associative_scan` in its generic mode. PyTorch's own halves the length in Python."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch

from ..._compat import verified
from ...operators.loops import by_doubling

_MODULE = "torch._higher_order_ops.associative_scan"
verified(f"{_MODULE}:", "generic_associative_scan")


def scanning_any_length() -> AbstractContextManager[object]:
    module = import_module(_MODULE)
    stock = module.generic_associative_scan

    def scan(combine: Any, leaves: Any, dim: int = 0, additional_inputs: Sequence[Any] = ()) -> Any:
        if dim or additional_inputs or torch.compiler.is_dynamo_compiling():
            return stock(combine, leaves, dim, additional_inputs)
        return list(by_doubling(combine, leaves))

    return patch.object(module, "generic_associative_scan", scan)
