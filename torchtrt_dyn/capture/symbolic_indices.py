"""Keeping the index in `x[:, n // 2]` symbolic.

PyTorch's indexing asks each integer in a tuple for its value, which fixes it to the example's. It
then selects along those axes before anything else, so selecting first gives the same result.
"""

import operator
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import Proxy

from .._compat import OutputGraph, pytree
from ..graph.nodes import is_dynamic
from ..intercepting import Args, Func, Intercepting, Kwargs
from .size_arguments import SYMBOLIC_FORMS


def _getitem(x: torch.Tensor, index: tuple[Any, ...]) -> Any:
    return operator.getitem(*_selected(x, index))


def _setitem(x: torch.Tensor, index: tuple[Any, ...], value: Any) -> None:
    operator.setitem(*_selected(x, index), value)


def _selected(x: torch.Tensor, index: tuple[Any, ...]) -> tuple[Any, Any]:
    """A view of `x` with the symbolic items applied, and the rest of the index."""
    axis, rest = 0, []
    for position, item in enumerate(index):
        if _is_symbolic(item):
            x = x.select(axis, item)
            continue
        if isinstance(item, slice) and _is_symbolic(item.stop):
            # PyTorch skips a slice that it takes to be whole, as `x[:n]` of 2 rows seems to be.
            step = 1 if item.step is None else item.step
            x, item = torch.ops.aten.slice(x, axis, item.start, item.stop, step), slice(None)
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


def _example(item: Any) -> Any:
    return item.node.meta.get("example_value") if isinstance(item, Proxy) else item


def _is_symbolic(item: Any) -> bool:
    return isinstance(_example(item), torch.SymInt)


def _has_a_size(args: Any) -> bool:
    examples = map(_example, pytree.tree_leaves(args))
    return any(
        is_dynamic([*x] if type(x) is torch.Size else x) for x in examples if not torch.is_tensor(x)
    )


def selecting_in_dynamo() -> AbstractContextManager[object]:
    stock = OutputGraph.create_proxy
    replacements: dict[object, object] = {operator.getitem: _getitem, operator.setitem: _setitem}

    def create_proxy(graph: OutputGraph, kind: str, target: Any, *args: Any, **kwargs: Any) -> Any:
        is_indexing = target is operator.getitem or target is operator.setitem
        index = args[0][1] if is_indexing and args else None
        if isinstance(index, tuple) and any(map(_is_symbolic, index)):
            target = replacements[target]
        has_a_form = isinstance(target, Hashable) and target in SYMBOLIC_FORMS
        if has_a_form and (target is torch.istft or _has_a_size(args)):
            target = SYMBOLIC_FORMS[target]
        return stock(graph, kind, target, *args, **kwargs)

    return patch.object(OutputGraph, "create_proxy", create_proxy)


class SelectingInExport(Intercepting):
    """Export does as much by itself, but not for an assignment nor beside a tensor index."""

    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            x, index, *value = args
            index = index if isinstance(index, tuple) else (index,)
            if any(_is_symbolic(getattr(item, "stop", item)) for item in index):
                args = (*_selected(x, index), *value)
        return func(*args, **kwargs)
