"""Keeping the index in `x[:, n // 2]` symbolic.

PyTorch's indexing asks each integer in a tuple for its value, which fixes it to the example's. It
then selects along those axes before anything else, so selecting first gives the same result.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import Proxy
from torch.overrides import TorchFunctionMode

from .._compat import OutputGraph, compiles_for_tensorrt


def _getitem(x: torch.Tensor, index: tuple[Any, ...]) -> Any:
    return operator.getitem(*_selected(x, index))


def _setitem(x: torch.Tensor, index: tuple[Any, ...], value: Any) -> None:
    operator.setitem(*_selected(x, index), value)


def _selected(x: torch.Tensor, index: tuple[Any, ...]) -> tuple[Any, Any]:
    """A view of `x` with the symbolic integers applied, and the rest of the index."""
    axis, rest = 0, []
    for position, item in enumerate(index):
        if isinstance(item, torch.SymInt):
            x = x.select(axis, item)
            continue
        rest.append(item)
        if item is Ellipsis:
            axis = x.ndim - sum(map(_axes_taken, index[position + 1 :]))
        else:
            axis += _axes_taken(item)
    return x, tuple(rest)


def _axes_taken(item: Any) -> int:
    depth = 0
    while isinstance(item, Sequence) and item:
        item, depth = item[0], depth + 1
    if isinstance(item, bool) or getattr(item, "dtype", None) in (torch.bool, torch.uint8):
        return depth + int(getattr(item, "ndim", 0))  # A mask.
    return int(item is not None)


def _has_symbolic_integer(index: Any) -> bool:
    def example(item: Any) -> Any:
        return item.node.meta.get("example_value") if isinstance(item, Proxy) else item

    return isinstance(index, tuple) and any(isinstance(example(i), torch.SymInt) for i in index)


def selecting_in_dynamo() -> AbstractContextManager[object]:
    stock = OutputGraph.create_proxy
    replacements: dict[object, object] = {operator.getitem: _getitem, operator.setitem: _setitem}

    def create_proxy(graph: OutputGraph, kind: str, target: Any, *args: Any, **kwargs: Any) -> Any:
        is_indexing = target is operator.getitem or target is operator.setitem
        if is_indexing and args and _has_symbolic_integer(args[0][1]):
            target = replacements[target] if compiles_for_tensorrt(graph) else target
        return stock(graph, kind, target, *args, **kwargs)

    return patch.object(OutputGraph, "create_proxy", create_proxy)


class SelectingInExport(TorchFunctionMode):
    """Export does as much by itself, but not for an assignment nor beside a tensor index."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        is_indexing = func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__)
        if is_indexing and _has_symbolic_integer(args[1]):
            args = (*_selected(*args[:2]), *args[2:])
        return func(*args, **(kwargs or {}))
