"""Branches of transformers that only skip work which would change nothing. It is always done."""

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

from .stand_in import StandIn, function_behind

# By function: the condition, its value where the work is done, and the digests of the sources in
# which it is no more than that.
_SHORT_CUTS = {
    "mamba2_chunk_scan": ("pad_size > 0", True, "7e252676aa92"),
    "select_indexer_tokens": ("indices.shape[-1] < budget", True, "2e5c50c624ca"),
    "make_padding_mask": ("not padding_mask.any()", False, "c787a8d0079a"),
}
# Swin's layers crop their windows only if they were padded.
_WAS_PADDED = "pad_values[3] > 0 or pad_values[5] > 0"
_SWIN_LAYERS = "1bd4e9bd2a96 eb611352e09a 04d9d12764fc d142632c3ee6"


def of_layers(kinds: Iterable[type]) -> Iterator[StandIn]:
    kinds = [kind for kind in kinds if kind.__module__.startswith("transformers.")]
    for kind in kinds:
        forward = function_behind(vars(kind).get("forward"))
        if forward and hasattr(kind, "get_attn_mask") and hasattr(kind, "maybe_pad"):
            taking = _always_taking(forward, _WAS_PADDED, True)
            yield StandIn(kind, "forward", taking, _SWIN_LAYERS, is_held_elsewhere=True)
    for module in map(sys.modules.get, {kind.__module__ for kind in kinds}):
        for name, (condition, value, written_for) in _SHORT_CUTS.items():
            if function := function_behind(getattr(module, name, None)):
                taking = _always_taking(function, condition, value)
                yield StandIn(module, name, taking, written_for)


def _always_taking(function: Any, condition: str, value: bool) -> Callable[..., Any]:
    """The library's own code, with its own lines for a report to name."""
    lines, first = inspect.getsourcelines(function)
    tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1)
    for node in ast.walk(tree):
        for field in "test", "value":  # Of an `if`, or of a name for its condition.
            old = getattr(node, field, None)
            if isinstance(old, ast.expr) and ast.unparse(old) == condition:
                setattr(node, field, ast.copy_location(ast.Constant(value), old))
    constants = compile(tree, function.__code__.co_filename, "exec").co_consts
    code = next(filter(inspect.iscode, constants))
    return FunctionType(code, function.__globals__, argdefs=function.__defaults__)
