"""Replacing a function under every name that a module has for it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


@contextmanager
def rebinding(function: object, replacement: object) -> Iterator[None]:
    # Reading an attribute of a lazy module would import it.
    modules = (m for m in list(sys.modules.values()) if issubclass(type(m), ModuleType))
    scopes = (object.__getattribute__(module, "__dict__") for module in modules)
    places = [(scope, name) for scope in scopes for name, x in list(scope.items()) if x is function]
    for scope, name in places:
        scope[name] = replacement
    try:
        yield
    finally:
        for scope, name in places:
            scope[name] = function
