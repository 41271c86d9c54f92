"""Sizes that a model puts in a tensor with axes, and reads back by index or by iterating."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._compat import pytree
from ..intercepting import Args, Kwargs

_LARGEST = 256
_SAME = "tensor", "as_tensor", "to", "long", "int", "clone", "detach", "cpu", "cuda", "contiguous"

# Each is given arrays of sizes in the place of tensors.
_FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "getitem")},
    "floor_divide": operator.floordiv,
    "prod": lambda x, dim=None: np.prod(x, dim),
    "sum": lambda x, dim=None: np.sum(x, dim),
    "cumsum": lambda x, dim: np.cumsum(x, dim),
    "unbind": lambda x, dim=0: tuple(np.moveaxis(x, dim, 0)),
    "flip": lambda x, dims: np.flip(x, dims),
    "cat": lambda tensors, dim=0: np.concatenate(tensors, dim),
    "stack": lambda tensors, dim=0: np.stack(tensors, dim),
}
_RESHAPING = "view", "reshape", "flatten", "unsqueeze", "squeeze"


def tables_in(
    result: Any, name: str, args: Args, kwargs: Kwargs, known: Callable[[Any], Any]
) -> Any:
    """What `result` holds, nested as it is, or None. `known` gives that for an operand."""
    results = pytree.tree_leaves(result)
    if not (results and all(map(_may_hold_sizes, results))):
        return None
    if name in ("new_zeros", "zeros") and isinstance(result, torch.Tensor):
        return np.zeros(tuple(result.shape), dtype=object)
    if name not in (*_SAME, *_RESHAPING, *_FORMULAS) or not args:
        return None
    operands = (args[:1], {}) if name in (*_SAME, *_RESHAPING) else (args, kwargs)
    leaves, spec = pytree.tree_flatten(operands)
    values = [known(x) if isinstance(x, torch.Tensor) else x for x in leaves]
    if any(v is None and x is not None for v, x in zip(values, leaves, strict=True)):
        return None
    args, kwargs = spec.unflatten(values)
    try:
        if name in _FORMULAS:
            is_plain = name != "getitem" or all(map(_is_plain_index, values[1:]))
            return _FORMULAS[name](*args, **kwargs) if is_plain else None
        sizes = pytree.tree_leaves(args[0].tolist() if isinstance(args[0], np.ndarray) else args[0])
        table = np.empty(len(sizes), dtype=object)
        for place, size in enumerate(sizes):
            table[place] = size
        are_sizes = all(type(size) in (int, torch.SymInt) for size in sizes)
        return table.reshape(tuple(result.shape)) if are_sizes else None
    except TypeError:  # An option that no formula has.
        return None


def _may_hold_sizes(x: Any) -> bool:
    is_wide = isinstance(x, torch.Tensor) and x.dtype in (torch.int32, torch.int64)
    return is_wide and all(type(n) is int for n in x.shape) and x.numel() <= _LARGEST


def _is_plain_index(index: Any) -> bool:
    parts = (index.start, index.stop, index.step) if isinstance(index, slice) else [index]
    return all(part is None or part is ... or type(part) is int for part in parts)
