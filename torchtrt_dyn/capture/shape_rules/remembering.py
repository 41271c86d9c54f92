"""Each layer of a model repeats the arithmetic on sizes of the one before. It is done once."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from ..._compat import SymNode, get_proxy_mode

# None of these makes a guard, or asks for a range.
_METHODS = "add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge", "and_", "or_", "sym_max"


def remembering_arithmetic() -> AbstractContextManager[object]:
    def remembered(stock: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        known: dict[object, dict[str, Any]] = {}

        def compute(a: Any, b: Any) -> Any:
            if type(b) is not SymNode or get_proxy_mode():
                return stock(a, b)
            key = a.shape_env, a.expr, b.expr, a.pytype, b.pytype, a._hint is None, b._hint is None
            if (members := known.get(key)) is None:
                members = known[key] = vars(stock(a, b))
            result = object.__new__(SymNode)  # A tracer tells sizes apart by their identity.
            vars(result).update(members)
            return result

        return compute

    methods: Any = {name: remembered(getattr(SymNode, name)) for name in _METHODS}
    return patch.multiple(SymNode, **methods)  # type: ignore[no-any-return]
