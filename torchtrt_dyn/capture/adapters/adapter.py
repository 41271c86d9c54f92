"""A form of a library's function that traces. The comparison with eager tests it."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch

from ..._compat import SymNode
from ...graph import frames

frames.SYMBOLIC_NUMBERS.add(__file__)


def function_behind(value: Any) -> Any:
    """None if there is none. transformers wraps each that a kernel may replace in a module."""
    if isinstance(value, torch.nn.Module):
        value = inspect.getclosurevars(type(value).forward).nonlocals.get("func")
    return inspect.unwrap(value) if inspect.isfunction(value) else None


@dataclass(frozen=True)
class Adapter:
    owner: Any
    name: str
    replacement: Callable[..., Any]

    def applied(self, on_use: Callable[[], object]) -> AbstractContextManager[object]:
        def adapted(*args: Any, **kwargs: Any) -> Any:
            on_use()
            return self.replacement(*args, **kwargs)

        is_static = isinstance(inspect.getattr_static(self.owner, self.name, None), staticmethod)
        return patch.object(self.owner, self.name, staticmethod(adapted) if is_static else adapted)


@dataclass(frozen=True)
class Branch:
    """A function whose `if` on a size or a value only chooses between two means to one answer."""

    function: Any
    answer: Callable[[Any, Any], bool | None]  # Of the question and the locals. None makes a guard.

    def applied(self, on_use: Callable[[], object]) -> AbstractContextManager[object]:
        stock = SymNode.guard_bool

        def on_branch(node: SymNode, *args: Any) -> bool:
            caller = frames.direct_caller(through=("__torch_function__", "intercept"))
            is_own = node.expr.free_symbols and caller and caller.f_code is self.function.__code__
            if is_own and caller and (answer := self.answer(node, caller.f_locals)) is not None:
                on_use()
                return answer
            return stock(node, *args)

        return patch.object(SymNode, "guard_bool", on_branch)
