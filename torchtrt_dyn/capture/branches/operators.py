"""Calling one of PyTorch's functions on a side that may not be taken."""

from typing import Any

import torch
from torch import Tensor

from ..._compat import check_size, get_proxy_mode, pytree
from ...intercepting import Args, Func, Kwargs
from .sides import Side, Symbols, memory_of, resized, tensors_among

_IN_PLACE = {"__setitem__", "__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__"}
_IN_PLACE |= {f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")}
_NEED_AN_ELEMENT = {"max", "min", "amax", "amin", "argmax", "argmin", "aminmax", "median"}
_POSITIONS = torch.int32, torch.int64
# For each, the place of its positions among its arguments.
_INDEXING = {"__getitem__": 1, "__setitem__": 1, "embedding": 0, "take": 1, "one_hot": 0}
_INDEXING |= dict.fromkeys(("index_select", "gather", "scatter", "scatter_add", "index_add"), 2)
_INDEXING |= {"index_copy": 2, "index_fill": 2, "index_put": 1}


class CannotKeep(Exception):
    """A write that the side could not make harmless."""


def call_on(
    side: Side, symbols: Symbols, copies: dict[int, Tensor], func: Func, args: Args, kwargs: Kwargs
) -> Any:
    """`copies` has, by its memory, each tensor that stands for another at a clamped size."""
    name, taken = getattr(func, "__name__", "").partition(".")[0], side.taken
    assert taken is not None
    if name == "_assert_async":
        return side.require(args[0], *args[1:] or [kwargs.get("assert_msg", "A check has failed.")])

    def fitted(value: Any) -> Any:
        result = side.fitted(value, symbols)
        if isinstance(result, Tensor) and result is not value:
            copies[memory_of(result)] = result
        return result

    def at_zero(x: Tensor) -> Tensor:
        return x * taken if x.dtype in _POSITIONS else x

    targets = _targets(name, args, kwargs)
    if any(memory_of(x) in copies for x in targets):
        raise CannotKeep("it writes to a view of a tensor whose length depends on values")
    given = args, dict(kwargs)
    if side.bounds:
        args, kwargs = pytree.tree_map(fitted, given, is_leaf=lambda x: isinstance(x, torch.Size))
    if (place := _INDEXING.get(name if name.endswith("__") else name.rstrip("_"))) is not None:
        zeroed = pytree.tree_map_only(Tensor, at_zero, tuple(args[place : place + 1]))
        args = (*args[:place], *zeroed, *args[place + 1 :])
    if name in _NEED_AN_ELEMENT and len(tensors_among((args, kwargs))) == 1:
        for length in _reduced_lengths(tensors_among((args, kwargs))[0], args, kwargs):
            check_size(length >= 1)
    works = _targets(name, args, kwargs)
    pairs = zip(targets, works, strict=True)
    kept = [
        (x, work, x.clone())
        for x, work in pairs
        if work is not x or memory_of(x) not in side.memories
    ]
    result = func(*args, **kwargs)
    for x, work, old in kept:
        x.copy_(torch.where(taken, resized(work, x.shape), old))
    known = set(map(memory_of, tensors_among((args, kwargs))))
    side.memories.update({*map(memory_of, tensors_among(result))} - known)
    return next((x for x, work, _ in kept if work is result), result)


def written_by(func: Func, args: Args, kwargs: Kwargs) -> list[Tensor]:
    return _targets(getattr(func, "__name__", "").partition(".")[0], args, kwargs)


def _targets(name: str, args: Args, kwargs: Kwargs) -> list[Tensor]:
    is_in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
    is_in_place &= name not in ("requires_grad_", "detach_")
    first = [*args, *kwargs.values()][:1] if is_in_place or kwargs.get("inplace") else ()
    return tensors_among([first, kwargs.get("out")])


def _reduced_lengths(x: Tensor, args: Args, kwargs: Kwargs) -> list[Any]:
    axes = args[1] if args[1:] else kwargs.get("dim", kwargs.get("axis"))
    axes = [axes] if isinstance(axes, int) else axes or range(x.ndim)
    return [n for axis in axes if x.ndim and isinstance(n := x.shape[axis], torch.SymInt)]


def last_node() -> Any:
    mode: Any = get_proxy_mode()
    return mode.tracer.graph._root.prev


def erase_since(node: Any) -> None:
    """An operator that raises leaves its node in the graph."""
    while (node := node.next).op != "root":
        has_results = hasattr(node.target, "_schema") and node.target._schema.returns
        if has_results and "val" not in node.meta and not node.users:
            node.graph.erase_node(node)
