"""The statements around an `if`. Its sides can meet again where they leave one of those."""

import ast
import dis
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import NamedTuple

_DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef


class Statement(NamedTuple):
    kind: type
    lines: range


def statements_around(frame: FrameType) -> list[Statement]:
    """The innermost first. A lambda, a comprehension and code with no source have none."""
    code = frame.f_code
    source = "".join(linecache.getlines(code.co_filename, frame.f_globals))
    found: list[Statement] = []
    for statement in () if code.co_name.startswith("<") else _statements(source):
        if frame.f_lineno in statement.lines:
            found = [] if statement.kind in _DEFINITIONS else [statement, *found]
    return found


@lru_cache(64)
def _statements(source: str) -> list[Statement]:
    """Each comes after those that hold it."""
    try:
        nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except SyntaxError:
        return []
    return [Statement(type(x), range(x.lineno, (x.end_lineno or x.lineno) + 1)) for x in nodes]


def names_in_use(frame: FrameType) -> set[str]:
    """The variables that the rest of a function may read."""
    code = frame.f_code
    loops = (x.lines.start for x in statements_around(frame) if x.kind in (ast.For, ast.While))
    first = min(loops, default=frame.f_lineno)
    if {"locals", "vars", "eval", "exec"}.intersection(code.co_names):
        return set(frame.f_locals)
    return {*code.co_cellvars, *code.co_freevars, *_read_from(code, first)}


def _read_from(code: CodeType, first: int) -> Iterator[str]:
    lines, line = dict(dis.findlinestarts(code)), first
    for instruction in dis.get_instructions(code):
        line = lines.get(instruction.offset) or line
        if "LOAD_FAST" in instruction.opname and line >= first:
            names = instruction.argval
            yield from [names] if isinstance(names, str) else names


def is_raising(frame: FrameType, offset: int, line: int) -> bool:
    """Whether the code raises by itself, and not through something that it calls."""
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    is_in_raise = any(x.kind is ast.Raise and line in x.lines for x in _statements(source))
    return is_in_raise or dis.opname[frame.f_code.co_code[offset]] == "RAISE_VARARGS"
