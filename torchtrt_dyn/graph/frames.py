"""Telling the model's own code from the frameworks' in a stack of calls."""

import inspect
import re
import site
import sys
import sysconfig
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from traceback import FrameSummary, walk_stack
from types import FrameType

import numpy as np
import sympy
import torch

from .._compat import recording, sym_node, symbolic_shapes, torch_tensorrt
from ..about import FOLDER

_FOLDERS = tuple(
    f"{folder.as_posix()}/"
    for folder in (Path(torch.__file__).parent, Path(torch_tensorrt.__file__).parent, FOLDER)
)
_FRAME = re.compile(r'File "(?P<file>.+)", line (?P<line>\d+).*(?:\n +(?!File ")(?P<code>\S.*))?')

# Between `if n % 2:` and the recording of its answer there is only these files' code.
SYMBOLIC_NUMBERS = {str(m.__file__) for m in (torch, sym_node, symbolic_shapes, recording)}
# The folders of the pack's own operators, whose preconditions are guards.
OPERATORS: set[str] = set()


def parse(stack_trace: str) -> list[FrameSummary]:
    """The frames in a node's `stack_trace`, innermost first."""
    found = _FRAME.findall(stack_trace)
    return [FrameSummary(file, int(line), "", line=code) for file, line, code in reversed(found)]


def current() -> Iterator[FrameSummary]:
    """The caller's stack, innermost first."""
    return (
        FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name, lookup_line=False)
        for frame, line in walk_stack(inspect.currentframe().f_back)  # type: ignore[union-attr]
    )


def direct_caller(through: Container[str] = ()) -> FrameType | None:
    """The model's frame that asks about a size, unless one of PyTorch's operators does.

    With `through`, it may also ask about a tensor, by way of functions with these names.
    """
    for frame, _ in walk_stack(sys._getframe(1)):
        code = frame.f_code
        if not (is_symbolic_number(code.co_filename) or code.co_name in through):
            return None if is_framework(code.co_filename) else frame
    return None


def models_caller() -> FrameType | None:
    stack = (frame for frame, _ in walk_stack(sys._getframe(1)))
    return next((frame for frame in stack if not is_framework(frame.f_code.co_filename)), None)


def inside_export(frames: Iterable[FrameSummary]) -> list[FrameSummary]:
    """The innermost frames, up to PyTorch's call of the model."""
    return list(takewhile(lambda frame: not is_in("export", frame.filename), frames))


@cache
def is_in(package: str, file: str) -> bool:
    """Of a package of PyTorch's."""
    return _posix(file).startswith(f"{_FOLDERS[0]}{package}/")


@cache
def is_framework(file: str) -> bool:
    # A saved program has the paths of the machine that exported it.
    file = _posix(file)
    return file.startswith((*_FOLDERS, "<eval_with_key>")) or "-packages/torch/" in file


@cache
def is_the_models(file: str) -> bool:
    """Any code but that of the frameworks, of what they compute with, and of Python itself."""
    path = Path(file)
    is_installed = any(map(path.is_relative_to, site.getsitepackages()))
    is_pythons = path.is_relative_to(sysconfig.get_path("stdlib")) and not is_installed
    is_theirs = any(path.is_relative_to(Path(str(m.__file__)).parent) for m in (np, sympy))
    return not (is_framework(file) or is_pythons or is_theirs or file.startswith("<frozen "))


def _posix(file: str) -> str:
    return file.replace("\\", "/")


def is_functional(file: str) -> bool:
    return file.startswith(tuple(OPERATORS))


def is_symbolic_number(file: str) -> bool:
    return file in SYMBOLIC_NUMBERS


def model_frame(frames: Sequence[FrameSummary]) -> FrameSummary | None:
    """Generated code, such as a dataclass's `__init__`, has no line to show."""
    own = (frame for frame in frames if is_the_models(frame.filename))
    return next((frame for frame in own if frame.filename != "<string>"), None)


def location(frame: FrameSummary | None) -> str | None:
    """Such as `model.py:12: y = x.tile(2, 1)`."""
    return frame and f"{frame.filename}:{frame.lineno}: {frame.line}".removesuffix(": ")
