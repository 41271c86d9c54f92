"""What Python holds where two sides meet, and one set of values for both."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from operator import length_hint
from typing import Any

import torch
from torch import Tensor

from ..._compat import check_size
from ...graph.nodes import expression_of
from ..snapshot import is_the_models
from .sides import Side, Symbols, resized, size_of

Path = tuple[Any, ...]
Variables = dict[Path, Any]

_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool
_LONGEST = 10_000


class _Form(tuple[Any, ...]):
    """What stands for a container or another object."""


def flattened(root: Mapping[Any, Any]) -> Variables:
    found: Variables = {}
    seen: dict[int, Path] = {}
    pending = deque[tuple[Path, Any]](((key,), value) for key, value in root.items())
    while pending:
        path, value = pending.popleft()
        if (items := _items(value)) is None:
            is_an_iterator = isinstance(value, Iterator)
            found[path] = _Form([type(value), length_hint(value)]) if is_an_iterator else value
        elif not isinstance(value, tuple) and seen.setdefault(id(value), path) != path:
            found[path] = _Form(["the same as", seen[id(value)]])
        else:
            found[path] = _Form([type(value), *items])
            pending += (((*path, key), item) for key, item in items.items())
    return found


def _items(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, list | tuple | deque | dict):
        is_short = len(value) <= _LONGEST
        return (value if isinstance(value, dict) else dict(enumerate(value))) if is_short else None
    is_opaque = isinstance(value, Tensor | torch.nn.Module) or callable(value)
    return (
        vars(value)
        if not is_opaque and is_the_models(value) and hasattr(value, "__dict__")
        else None
    )


def put(holder: Any, path: Path, value: Any) -> Any:
    """In place, unless `holder` is a tuple. Returns it, or the new tuple."""
    key, *rest = path
    items: Any = holder if isinstance(holder, list | tuple | deque | dict) else vars(holder)
    value = put(items[key], tuple(rest), value) if rest else value
    if isinstance(holder, tuple):
        return tuple.__new__(type(holder), (*holder[:key], value, *holder[key + 1 :]))
    if not rest or items[key] is not value:
        items[key] = value
    return holder


def differences(ours: Variables, theirs: Variables) -> list[Path] | str:
    """Where the two hold tensors that can be chosen between. Or else why they cannot meet."""
    found = []
    for path in ours.keys() & theirs.keys():
        a, b = ours[path], theirs[path]
        if isinstance(a, Tensor) and isinstance(b, Tensor):
            if (a.dtype, a.ndim, a.device) != (b.dtype, b.ndim, b.device):
                return "their tensors differ in dtype or in the number of axes"
            found += [path] * (a is not b)
        elif not _is_same(a, b):
            return "they differ in something that is no tensor"
    return [path for path in ours if path in found]


def _is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, _SYMBOLIC):
        return bool(a.node.expr == b.node.expr)
    if hasattr(a, "__code__") and not hasattr(a, "__self__"):  # Each run makes its own closures.
        return a.__code__ is b.__code__
    if isinstance(a, slice):
        return all(map(_is_same, (a.start, a.stop, a.step), (b.start, b.stop, b.step)))
    if a.__class__.__eq__ is object.__eq__:  # Likewise its own context managers.
        return not callable(a) or not isinstance(a, torch.nn.Module | type)
    try:
        return bool(torch.as_tensor(a == b).all()) if hasattr(a, "shape") else bool(a == b)
    except (RuntimeError, TypeError, ValueError):
        return False


def have_one_shape(a: Tensor, ours: Side, b: Tensor, theirs: Side) -> bool:
    pairs = zip(map(expression_of, a.shape), map(expression_of, b.shape), strict=True)
    return all(ours.unclamped(n) == theirs.unclamped(m) for n, m in pairs)


def choosing(ours: Side, theirs: Side, symbols: Symbols) -> Callable[[Tensor, Tensor], Tensor]:
    """Tensors of one length on each side get one length."""
    taken, lengths = ours.taken, dict[Any, Any]()
    assert taken is not None

    def length(n: Any, m: Any) -> Any:
        key = ours.unclamped(expression_of(n)), theirs.unclamped(expression_of(m))
        if key[0] == key[1] and expression_of(same := size_of(key[0], n, symbols)) == key[0]:
            return same
        if key not in lengths:
            a, b = (torch.scalar_tensor(x, dtype=torch.int64, device=taken.device) for x in (n, m))
            lengths[key] = chosen = torch.where(taken, a, b).item()
            check_size(chosen >= 0)
            check_size(chosen <= torch.sym_max(n, m))
        return lengths[key]

    @cache
    def choose(a: Tensor, b: Tensor) -> Tensor:
        shape = list(map(length, a.shape, b.shape))
        return torch.where(taken, resized(a, shape), resized(b, shape))

    return choose
