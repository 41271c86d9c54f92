"""To the model's own code, a symbolic size is of the type that it is in eager, and has a text."""

import abc
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch

from ..graph import frames

frames.SYMBOLIC_NUMBERS.add(__file__)

PLAIN: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_ASKING_FOR_OTHERS = vars(abc), vars(functools)
_MISSING_METHODS: dict[str, Any] = {
    "__divmod__": lambda a, b: (a // b, a % b),
    "__rdivmod__": lambda b, a: (a // b, a % b),
    # NumPy's functions call these of an object.
    "sqrt": torch.sym_sqrt,
    "rint": lambda x: round(x) if type(x) is torch.SymInt else torch.sym_float(round(x)),
}


@contextmanager
def sizes_of_plain_types() -> Iterator[None]:
    """`isinstance` and `match` ask an object for its `__class__`, if its type does not fit."""

    def apparent_class(size: object) -> type:
        caller = sys._getframe(1)
        while caller.f_back and any(caller.f_globals is names for names in _ASKING_FOR_OTHERS):
            caller = caller.f_back
        is_asked = frames.is_the_models(caller.f_code.co_filename)
        return PLAIN.get(type(size), type(size)) if is_asked else type(size)

    with ExitStack() as stack:
        for kind in PLAIN:
            # Assigning to a class's `__class__` would change its metaclass, so this goes to its
            # own dict. Python sees that change once any attribute of the class has been set.
            (names,) = gc.get_referents(vars(kind))
            stack.callback(setattr, kind, "__doc__", kind.__doc__)
            names["__class__"] = property(apparent_class)
            stack.callback(names.pop, "__class__")
            kind.__doc__ = kind.__doc__
        for kind in (torch.SymInt, torch.SymFloat):
            stack.enter_context(patch.multiple(kind, create=True, **_MISSING_METHODS))
        yield


@contextmanager
def comparing_at_once() -> Iterator[None]:
    """Each comparison of sizes in the model's code gives a bool, and so is a branch."""

    def plain(symbolic: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def compare(size: Any, other: Any) -> Any:
            result = symbolic(size, other)
            is_known = type(result) is torch.SymBool and result.node.hint is not None
            is_asked = frames.is_the_models(sys._getframe(1).f_code.co_filename)
            return bool(result) if is_known and is_asked else result

        return compare

    names = "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"
    with ExitStack() as stack:
        for kind in (torch.SymInt, torch.SymFloat):
            methods: Any = {name: plain(getattr(kind, name)) for name in names}
            stack.enter_context(patch.multiple(kind, **methods))
        yield


def fixed(size: Any, caller: FrameType) -> object:
    return int(size) if isinstance(size, torch.SymInt) else float(size)


@contextmanager
def writing_sizes_as(number: Callable[[Any, FrameType], object]) -> Iterator[None]:
    """Where `number` gives None, the text of a size is its formula, and it has no hash."""

    keys: dict[int, Any] = {}  # The sizes that are in the model's dicts, which others may read.

    def written(symbolic: Callable[[Any], Any], method: str) -> Callable[..., Any]:
        def write(size: Any, *options: Any) -> Any:
            caller = sys._getframe(1)
            is_asked = size.node.hint is not None and frames.is_the_models(
                caller.f_code.co_filename
            )
            is_a_key = method == "__hash__" and id(size) in keys
            plain = number(size, caller) if is_asked or is_a_key else None
            if method == "__hash__" and plain is not None:
                keys[id(size)] = size
            return symbolic(size) if plain is None else getattr(plain, method)(*options)

        return write

    with ExitStack() as stack:
        for kind in (torch.SymInt, torch.SymFloat):
            methods = {m: written(kind.__repr__, m) for m in ("__repr__", "__str__", "__format__")}
            methods["__hash__"] = written(kind.__hash__, "__hash__")
            stack.enter_context(patch.multiple(kind, **methods))  # type: ignore[call-overload]
        yield
