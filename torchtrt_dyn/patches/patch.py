"""One row of the table, and how it is put in place."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import wraps
from pkgutil import resolve_name
from typing import Any
from unittest import mock

from .. import switch
from .._compat import RELEASE
from ..rebinding import rebinding


@dataclass(frozen=True)
class Patch:
    target: str  # A module, a colon, and a name in it.
    replacement: Callable[..., Any]  # It is given the target, and then the target's arguments.
    why: str
    since: tuple[int, int] = (2, 11)
    before: tuple[int, int] = (99, 0)
    everywhere: bool = False  # Also in each module that has imported the target.

    @property
    def is_for_this_release(self) -> bool:
        return self.since <= RELEASE < self.before

    def applied(self) -> AbstractContextManager[object]:
        """Raises an AttributeError or an ImportError that names a target that has moved."""
        module, _, path = self.target.partition(":")
        parent, _, name = path.rpartition(".")
        owner = resolve_name(f"{module}:{parent}")
        stock = getattr(owner, name)
        if not callable(stock):
            return mock.patch.object(owner, name, self.replacement(stock))

        @wraps(stock)
        def patched(*args: Any, **kwargs: Any) -> Any:
            if not switch.is_on():  # Someone has imported it while the pack was on.
                return stock(*args, **kwargs)
            return self.replacement(stock, *args, **kwargs)

        if self.everywhere:
            return rebinding(stock, patched)
        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        return mock.patch.object(owner, name, staticmethod(patched) if is_static else patched)
