"""Seeing every call of a PyTorch function in a block, with nothing patched."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from itertools import takewhile
from typing import Any

from torch.overrides import TorchFunctionMode

Func = Callable[..., Any]
Args = Sequence[Any]
Kwargs = Mapping[str, Any]


class Intercepting(TorchFunctionMode):
    def __torch_function__(
        self, func: Func, types: object, args: Args = (), kwargs: Kwargs | None = None
    ) -> Any:
        return self.intercept(func, args, kwargs or {})

    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        raise NotImplementedError


def by_position(names: Sequence[str], args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    """A call with its first parameters, which have these `names`, given by position."""
    moved = list(takewhile(kwargs.__contains__, names[len(args) :]))
    rest = {name: value for name, value in kwargs.items() if name not in moved}
    return (*args, *(kwargs[name] for name in moved)), rest


def or_else(form: Func, stock: Func) -> Func:
    """`form`, and `stock` where that returns NotImplemented."""

    @wraps(stock, assigned=["__name__"], updated=[])
    def call(*args: Any, **kwargs: Any) -> Any:
        result = form(*args, **kwargs)
        return stock(*args, **kwargs) if result is NotImplemented else result

    return call
