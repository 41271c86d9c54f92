"""Replacing an operator that PyTorch implements with other operators."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from ..._compat import DispatchKey, FakeTensor, OpOverload, get_proxy_mode
from ...intercepting import or_else


@contextmanager
def overriding_composite(op: OpOverload, kernel: Callable[..., Any]) -> Iterator[None]:
    composite = DispatchKey.CompositeImplicitAutograd
    stocks: dict[Any, Any] = {composite: partial(op._op_dk, composite)}
    stocks |= {
        key: op.py_kernels[key] for key in (composite, DispatchKey.Autograd) if key in op.py_kernels
    }
    kernels = {key: or_else(kernel, stock) for key, stock in stocks.items()}
    try:
        with patch.dict(op.py_kernels, kernels):
            op._dispatch_cache.clear()
            yield
    finally:
        op._dispatch_cache.clear()


def is_shape_inference(x: torch.Tensor) -> bool:
    """Whether operators on `x` are neither computed nor recorded in a graph."""
    return isinstance(x, FakeTensor) and get_proxy_mode() is None
