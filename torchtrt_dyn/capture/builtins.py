"""Keeping `int(h * 1.5)`, `len(x)`, `max(h, w)` and their like symbolic in the model's own code.

Python insists that some of these return plain numbers. So where a trace meets one, the model is
traced again with the names bound, in that module's globals, to versions that keep a symbol.
"""

import builtins
import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from itertools import chain
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from .._compat import FakeTensor, SymNode
from ..graph import frames
from .plain_numbers import PLAIN

frames.SYMBOLIC_NUMBERS.add(__file__)

Globals = dict[str, Any]


def _like(plain: type, call: Callable[..., Any], **members: Any) -> type:
    """A class that passes for `plain`, but calls `call`."""

    class LikePlain(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return call(*args, **kwargs)

        def __instancecheck__(cls, value: object) -> bool:
            return isinstance(value, plain) or PLAIN.get(type(value)) is plain

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, plain)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is plain

        def __hash__(cls) -> int:
            return hash(plain)

        def __getitem__(cls, item: object) -> Any:
            return plain[item]  # type: ignore[index]

    return LikePlain(plain.__name__, () if plain is range else (plain,), members)


def _number(plain: type, convert: Callable[[Any], Any]) -> type:
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], torch.SymInt | torch.SymFloat):
            return convert(args[0])
        if len(args) == 1 and isinstance(args[0], FakeTensor) and plain is int:
            return (args[0] if args[0].dtype == torch.int64 else args[0].long()).item()
        if len(args) == 1 and isinstance(args[0], FakeTensor) and args[0].is_floating_point():
            return args[0].item()
        return plain(*args, **kwargs)

    return _like(plain, call, dtype=np.dtype(plain))  # For `astype(int)`.


def _type_in(names: Globals) -> type:
    def call(*args: Any, **kwargs: Any) -> Any:
        kind = PLAIN.get(kind := type(*args, **kwargs), kind)
        return names.get(kind.__name__, kind) if kind in (int, float) else kind

    return _like(type, call)


def _length(x: Any) -> Any:
    return x.shape[0] if isinstance(x, torch.Tensor) and x.ndim else len(x)


def _range(*args: Any) -> range:
    """`range(0, n, 64)` depends only on its number of steps, so one trace serves 64 lengths."""
    if list(map(type, args)) != [int, torch.SymInt, int] or args[2] < 2:
        return range(*args)
    start, stop, step = args
    return range(start, start + int((stop - start + step - 1) // step) * step, step)


def _sqrt(x: Any) -> Any:
    return torch.sym_sqrt(x) if type(x) in PLAIN else math.sqrt(x)


def _isqrt(n: Any) -> Any:
    return torch.sym_int(torch.sym_sqrt(n)) if type(n) in PLAIN else math.isqrt(n)


_MATH = {"sqrt": _sqrt, "isqrt": _isqrt}


def _extreme(name: str, symbolic: Callable[[Any, Any], Any], is_better: Any) -> Callable[..., Any]:
    def choose(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], Iterator):
            args = (list(args[0]),)
        items = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
        kinds = {PLAIN.get(type(x), type(x)) for x in items}
        is_symbolic = any(type(x) in PLAIN for x in items) and items[1:]
        if kwargs or not (is_symbolic and kinds <= {int, float}):
            # Export has its own version, which takes tensors too.
            return getattr(builtins, name)(*args, **kwargs)
        if len(kinds) == 1:
            return reduce(symbolic, items)
        # Whether the result is an int depends on which it is, so this is a branch.
        return reduce(lambda best, x: x if is_better(x, best) else best, items)

    return choose


_EXTREMES = {
    "min": _extreme("min", torch.sym_min, lambda a, b: a < b),
    "max": _extreme("max", torch.sym_max, lambda a, b: a > b),
}
_CONVERSIONS = {
    "int": _number(int, torch.sym_int),
    "float": _number(float, torch.sym_float),
    "len": _length,
    "range": _like(range, _range),
}


def _bindings(names: Globals, has_conversions: bool) -> Globals:
    bindings = _EXTREMES | {"type": _type_in(names)} | (_CONVERSIONS if has_conversions else {})
    bindings = {name: value for name, value in bindings.items() if name not in names}
    if has_conversions and names.get("math") is math:
        bindings["math"] = SimpleNamespace(**vars(math) | _MATH)
    imported = {name: f for name, f in _MATH.items() if names.get(name) is getattr(math, name)}
    return bindings | (imported if has_conversions else {})


def _globals_of(values: Iterable[Any]) -> dict[int, Globals]:
    functions = (inspect.unwrap(x) for x in values if inspect.isfunction(x))
    own = (
        f
        for f in functions
        if inspect.isfunction(f) and frames.is_the_models(f.__code__.co_filename)
    )
    return {id(function.__globals__): function.__globals__ for function in own}


def modules_behind(model: torch.nn.Module) -> tuple[dict[int, Globals], dict[int, Globals]]:
    """The globals of those that define it, and of those whose functions they import."""
    # The `forward` of a scripted module's class raises when it is read.
    held = (
        (inspect.getattr_static(type(m), "forward"), *vars(m).values()) for m in model.modules()
    )
    own = _globals_of(chain.from_iterable(held))
    return own, _globals_of(x for names in own.values() for x in names.values())


class SymbolicBuiltins:
    """It learns the modules in which one model turns a size into a plain number."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._of_model, self._helpers = modules_behind(model)
        self._converting: dict[int, Globals] = {}
        self._files: set[str] = set()  # Theirs. `eval` may have new globals at each call.

    @property
    def lessons(self) -> int:
        return len(self._files)

    @contextmanager
    def bound(self, with_conversions: bool) -> Iterator[None]:
        with ExitStack() as stack:
            converting = self._of_model | self._converting if self._converting else {}
            for key, names in (self._helpers | self._of_model | converting).items():
                stack.enter_context(_binding(names, _bindings(names, key in converting)))
            for method in ("guard_int", "guard_float") if with_conversions else ():
                stack.enter_context(patch.object(SymNode, method, self._noting(method)))
            yield

    def _noting(self, method: str) -> Callable[..., Any]:
        stock = getattr(SymNode, method)

        def guard(node: SymNode, *args: Any) -> Any:
            caller = frames.models_caller() if node.expr.free_symbols else None
            if caller and {*_CONVERSIONS, *_MATH}.intersection(caller.f_code.co_names):
                self._converting[id(caller.f_globals)] = caller.f_globals
                self._files.add(caller.f_code.co_filename)
            return stock(node, *args)

        return guard


@contextmanager
def _binding(names: Globals, bindings: Globals) -> Iterator[None]:
    """`patch.dict` would also undo what the module itself assigns meanwhile."""
    before = {name: names[name] for name in bindings if name in names}
    names.update(bindings)
    try:
        yield
    finally:
        for name in bindings.keys() - before.keys():
            del names[name]
        names.update(before)
