"""To the model's own code, a symbolic size is to be the plain number that it is in eager.

`isinstance(n, int)`, `type(n)`, `str(n)` and `max(n / 2, 1)` would each tell the two apart.
"""

import ast
import builtins
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch

from ..graph import frames

frames.SYMBOLIC_NUMBERS.add(__file__)

_PLAIN: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_NOT_THE_MODELS = {*sys.stdlib_module_names, "sympy", "numpy", "_pytest"} - {"__main__"}
ASKS_FOR_A_TYPE = re.compile(r"\btype\(.*\) (is|==|!=|in|not in) .*\b(int|float)\b")
_ROUNDS = re.compile(r"\b(int|round|ceil|floor|float)\(")
_MESSAGE = re.compile(
    "msg|message|err|warn|log|print|debug|assert|check|expect|valid", re.IGNORECASE
)


def is_the_models(names: dict[str, Any]) -> bool:
    """Of a module's globals."""
    package = str(names.get("__name__")).partition(".")[0]
    return package not in _NOT_THE_MODELS and not frames.is_framework(names.get("__file__") or "")


def is_instance_in_eager(value: object, kinds: Any) -> bool:
    plain = _PLAIN.get(type(value))
    return isinstance(value, kinds) or (plain is not None and isinstance(plain(), kinds))


def disguises_for(names: dict[str, Any], source: str) -> dict[str, Any]:
    """What to bind in a module's globals."""

    def type_of(*args: Any) -> Any:
        kind = _PLAIN.get(kind := type(*args), kind)
        return names.get(kind.__name__, kind) if kind in (int, float) else kind

    def is_instance(value: object, kinds: Any) -> bool:
        return is_instance_in_eager(value, type if kinds is type_of else kinds)

    found = {"isinstance": is_instance, "min": _least, "max": _largest}
    return found | ({"type": type_of} if ASKS_FOR_A_TYPE.search(source) else {})


def _extreme(name: str, symbolic: Callable[[Any, Any], Any], is_better: Any) -> Callable[..., Any]:
    def choose(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], Iterator):
            args = (list(args[0]),)
        items = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
        kinds = {_PLAIN.get(type(x), type(x)) for x in items}
        is_symbolic = any(type(x) in _PLAIN for x in items) and items[1:]
        if is_symbolic and kinds == {int} and not kwargs:
            return reduce(symbolic, items)
        if kwargs or not (is_symbolic and float in kinds and kinds <= {int, float}):
            # Export has its own version, which takes tensors too.
            return getattr(builtins, name)(*args, **kwargs)
        caller = sys._getframe(1)
        line = linecache.getline(caller.f_code.co_filename, caller.f_lineno)
        if kinds == {float} or _ROUNDS.search(line):
            return reduce(symbolic, items)
        # Whether the result is an int depends on which it is, so this is a branch.
        return reduce(lambda best, x: x if is_better(x, best) else best, items)

    return choose


_least = _extreme("min", torch.sym_min, lambda a, b: a < b)
_largest = _extreme("max", torch.sym_max, lambda a, b: a > b)


def fixed(size: Any, caller: FrameType) -> object:
    return int(size) if isinstance(size, torch.SymInt) else float(size)


@contextmanager
def writing_sizes_as(number: Callable[[Any, FrameType], object]) -> Iterator[None]:
    """A size stays a symbol in a message, and where `number` gives None."""

    def written(stock: Callable[..., str], method: str) -> Callable[..., str]:
        def write(size: Any, *options: Any) -> str:
            caller = sys._getframe(1)
            is_ours = size.node.hint is not None and is_the_models(caller.f_globals)
            if not is_ours or _tells(caller) or (plain := number(size, caller)) is None:
                return stock(size, *options)
            text: str = getattr(plain, method)(*options)
            return text

        return write

    with ExitStack() as stack:
        for kind in (torch.SymInt, torch.SymFloat):
            text = kind.__repr__
            stocks: dict[str, Any] = {"__repr__": text, "__str__": text}
            stocks["__format__"] = lambda size, spec, text=text: text(size)
            for method, stock in stocks.items():
                stack.enter_context(patch.object(kind, method, written(stock, method)))
        yield


def _tells(frame: FrameType) -> bool:
    """Whether its statement only raises, logs or prints, or prepares a message for that."""
    statements = frames.statements_of(frame.f_code.co_filename)
    around = [s for s in statements if s.lineno <= frame.f_lineno <= (s.end_lineno or 0)]
    match max(around, key=lambda statement: statement.lineno, default=None):
        case ast.Raise() | ast.Assert() | ast.With():
            return True
        case ast.Assign([target]) | ast.AugAssign(target) | ast.Expr(ast.Call(target)):
            return bool(_MESSAGE.search(ast.unparse(target)))
    return False
