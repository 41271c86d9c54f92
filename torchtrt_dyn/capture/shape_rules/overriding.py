"""Replacing an operator that PyTorch implements with other operators."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from ..._compat import DispatchKey, FakeTensor, OpOverload, get_proxy_mode


@contextmanager
def overriding_composite(op: OpOverload, kernel: Callable[..., Any]) -> Iterator[None]:
    def trying(stock: Callable[..., Any]) -> Callable[..., Any]:
        def dispatch(*args: Any, **kwargs: Any) -> Any:
            result = kernel(*args, **kwargs)
            return stock(*args, **kwargs) if result is NotImplemented else result

        return dispatch

    composite = DispatchKey.CompositeImplicitAutograd
    stocks: dict[Any, Any] = {composite: partial(op._op_dk, composite)}
    stocks |= {
        key: op.py_kernels[key] for key in (composite, DispatchKey.Autograd) if key in op.py_kernels
    }
    try:
        with patch.dict(op.py_kernels, {key: trying(stock) for key, stock in stocks.items()}):
            op._dispatch_cache.clear()
            yield
    finally:
        op._dispatch_cache.clear()


def is_shape_inference(x: torch.Tensor) -> bool:
    """Whether operators on `x` are neither computed nor recorded in a graph."""
    return isinstance(x, FakeTensor) and get_proxy_mode() is None
