"""Calling PyTorch's functions on a side that may not be taken."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._compat import check_size, get_proxy_mode, pytree
from ...graph.nodes import memory_of, tensors_among
from ...intercepting import Args, Func, Kwargs
from ...operators.checks import FAILED
from .sides import Side, Symbols, resized

_IN_PLACE = {"__setitem__", "__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__"}
_IN_PLACE |= {f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")}
_NEED_AN_ELEMENT = {"max", "min", "amax", "amin", "argmax", "argmin", "aminmax", "median"}
_POSITIONS = torch.int32, torch.int64
# For each, the place of its positions among its arguments.
_INDEXING = {"__getitem__": 1, "__setitem__": 1, "embedding": 0, "take": 1, "one_hot": 0}
_INDEXING |= dict.fromkeys(("index_select", "gather", "scatter", "scatter_add", "index_add"), 2)
_INDEXING |= {"index_copy": 2, "index_fill": 2, "index_put": 1}


class _Clamped(NamedTuple):
    """A tensor, and its copy with the clamped sizes of a side."""

    source: Tensor
    copy: Tensor


class Operators:
    def __init__(self) -> None:
        self.symbols: Symbols = {}
        self.copies: dict[int, _Clamped] = {}  # Those that were viewed or written, by their memory.

    def note_symbols(self, values: Any) -> None:
        for value in pytree.tree_leaves(values):
            for n in value.shape if isinstance(value, Tensor) else [value]:
                if isinstance(n, torch.SymInt) and n.node.expr.is_Symbol:
                    self.symbols.setdefault(n.node.expr, n)

    def call(self, side: Side, func: Func, args: Args, kwargs: Kwargs) -> Any:
        name, made = _name(func), list[_Clamped]()
        if name == "_assert_async":
            return side.require(args[0], *args[1:] or [kwargs.get("assert_msg", FAILED)])
        if side.taken is not None:
            args, kwargs = self._harmless(side, name, args, kwargs, made)
        targets = written_by(func, args, kwargs)
        shared = (
            x for x in targets if side.taken is not None and memory_of(x) not in side.memories
        )
        kept = [(x, x.clone()) for x in shared]
        result = func(*args, **kwargs)
        for x, old in kept:
            x.copy_(torch.where(side.taken, x, old))  # type: ignore[arg-type]
        reached = set(map(memory_of, [*targets, *tensors_among(result)]))
        self.copies |= {memory_of(x.copy): x for x in made if memory_of(x.copy) in reached}
        side.memories.update(reached - set(map(memory_of, tensors_among((args, kwargs)))))
        for target in targets if self.copies else ():
            self._pass_on(memory_of(target), side)
        self.note_symbols(result)
        return next((x.source for x in made if x.copy is result), result)

    def _harmless(
        self, side: Side, name: str, args: Args, kwargs: Kwargs, made: list[_Clamped]
    ) -> Any:
        def fitted(value: Any) -> Any:
            result = side.fitted(value, self.symbols)
            if isinstance(result, Tensor) and result is not value:
                made.append(_Clamped(value, result))
            return result

        def at_zero(x: Tensor) -> Any:
            return x * side.taken if x.dtype in _POSITIONS else x  # type: ignore[operator]

        if side.bounds:
            given = args, dict(kwargs)
            args, kwargs = pytree.tree_map(fitted, given, is_leaf=lambda x: type(x) is torch.Size)
        if (place := _INDEXING.get(name if name.endswith("__") else name.rstrip("_"))) is not None:
            zeroed = pytree.tree_map_only(Tensor, at_zero, tuple(args[place : place + 1]))
            args = (*args[:place], *zeroed, *args[place + 1 :])
        if name in _NEED_AN_ELEMENT and len(operands := tensors_among((args, kwargs))) == 1:
            for length in _reduced_lengths(operands[0], args, kwargs):
                check_size(length >= 1)
        return args, kwargs

    def _pass_on(self, memory: int, side: Side) -> None:
        """A write goes from a clamped copy to its source, and from there to every other copy."""
        while (clamped := self.copies.get(memory)) is not None:
            source, new = clamped.source, resized(clamped.copy, clamped.source.shape)
            source.copy_(new if side.taken is None else torch.where(side.taken, new, source))
            memory = memory_of(source)
        stale = {memory}
        for own, clamped in self.copies.items():
            if memory_of(clamped.source) in stale:
                clamped.copy.copy_(resized(clamped.source, clamped.copy.shape))
                stale.add(own)


def _name(func: Func) -> str:
    name: str = getattr(func, "__name__", "")
    return name.partition(".")[0]


def written_by(func: Func, args: Args, kwargs: Kwargs) -> list[Tensor]:
    name = _name(func)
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
