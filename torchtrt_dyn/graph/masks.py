"""What a short look at the graph proves of an attention mask: that every row has a key."""

from operator import attrgetter
from typing import Any

import torch
from torch.fx import Node

from .constants import computing_for_real
from .families import CASTS, MOVES, name_of
from .nodes import expression_of, traced
from .signs import is_never_negative, start_of_count

_KEEPING_COLUMNS = {"alias", "clone", "expand"}
_DEPTH = 16


def has_a_key_in_every_row(mask: Node) -> bool:
    is_boolean = traced(mask).dtype == torch.bool
    return (_sees_first_key if is_boolean else _is_finite)(mask, _DEPTH)


def _sees_first_key(mask: Any, depth: int) -> bool:
    if not (isinstance(mask, Node) and depth):
        return mask is True
    name, operands = name_of(mask), mask.args[:2]
    if name in _KEEPING_COLUMNS:
        return _sees_first_key(operands[0], depth - 1)
    if name in ("bitwise_and", "logical_and", "bitwise_or", "logical_or"):
        join = all if name.endswith("and") else any
        return join(_sees_first_key(x, depth - 1) for x in operands)
    if name in ("le", "ge"):
        low, high = operands if name == "le" else operands[::-1]
        return (low == 0 or _counts_columns(low)) and is_never_negative(high)
    return name in ("full", "full_like") and operands[1] in (True, 1)


def _counts_columns(value: Any) -> bool:
    is_row = isinstance(x := traced(value), torch.Tensor) and x.ndim > 0
    return (
        is_row and start_of_count(value) == 0 and all(expression_of(n) == 1 for n in x.shape[:-1])
    )


def _is_finite(value: Any, depth: int) -> bool:
    """In half, a sum with the least finite value overflows."""
    if not (isinstance(value, Node) and depth):
        return isinstance(value, int | float) and abs(value) < torch.inf
    if value.op == "get_attr":
        constant = attrgetter(str(value.target))(value.graph.owning_module)
        with computing_for_real():
            return bool(constant.isfinite().all())
    name, is_wide = name_of(value), traced(value).dtype == torch.float32
    if name in (*MOVES, "embedding", "scalar_tensor") or (name in CASTS and is_wide):
        return _is_finite(value.args[0], depth - 1)
    operands = {"where": value.args[1:], "full": value.args[1:2], "add": value.args[:2] * is_wide}
    return bool(operands.get(name)) and all(_is_finite(x, depth - 1) for x in operands[name])
