"""A form of a library's function that traces, and the source that it was written for."""

import ast
import hashlib
import inspect
import logging
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch

from ...about import PACKAGE


def function_behind(value: Any) -> Any:
    """None if there is none. transformers wraps each that a kernel may replace in a module."""
    if isinstance(value, torch.nn.Module):
        value = inspect.getclosurevars(type(value).forward).nonlocals.get("func")
    return inspect.unwrap(value) if inspect.isfunction(value) else None


def digest(function: Callable[..., Any]) -> str:
    """Of its statements. Comments, its docstring and its layout may change."""
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    statements = definition.body[bool(ast.get_docstring(definition)) :]
    # Python versions differ in where they put parentheses.
    text = "".join(c for c in "\n".join(map(ast.unparse, statements)) if c not in "()")
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@dataclass(frozen=True)
class StandIn:
    owner: Any
    name: str
    replacement: Any
    written_for: str  # The digests of the sources that it has been held against.
    is_held_elsewhere: bool = False  # By a wrapper, or by a model that has imported it.

    @contextmanager
    def applied(self) -> Iterator[None]:
        function = getattr(self.owner, self.name)
        function = function_behind(function) if isinstance(function, torch.nn.Module) else function
        if digest(function) not in self.written_for.split():
            logging.getLogger(PACKAGE).warning(
                "%s has changed since the pack's form of it was written, so it is traced as it "
                "is, and may need guards.",
                function.__qualname__,
            )
            yield
        elif self.is_held_elsewhere:
            function = inspect.unwrap(function)
            code, function.__code__ = function.__code__, self.replacement.__code__
            try:
                yield
            finally:
                function.__code__ = code
        else:
            with patch.object(self.owner, self.name, self.replacement):
                yield
