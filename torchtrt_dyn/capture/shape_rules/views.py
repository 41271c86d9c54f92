"""Shape inference for a reshape that gives the sizes asked for, whatever the example was."""

from math import prod
from typing import Any

import sympy
import torch

from ...graph.nodes import expression_of, is_dynamic


def reshape_copy(mode: Any, op: Any, x: torch.Tensor, size: Any) -> Any:
    with mode:
        return x.new_empty(x.new_empty(x.shape).view(size).shape)


def view(stock: Any, mode: Any, op: Any, x: torch.Tensor, size: Any) -> Any:
    """PyTorch takes `x.view(3, -1)` to have the shape of `x`, if the example has 3 rows."""
    if not is_dynamic([x, size]):
        return stock(mode, op, x, size)
    try:
        result = stock(mode, op, x, size)
    except IndexError as error:  # PyTorch has put off its check of the number of elements.
        raise RuntimeError(
            f"shape {list(map(_example, size))} is invalid for input of size {_example(x.numel())}"
        ) from error
    given = [n for n in size if not _same(n, -1)]
    pairs = list(zip(size, result.shape, strict=True))
    is_as_given = all(_same(asked, -1) or _same(asked, n) for asked, n in pairs)

    def inferred(n: Any) -> Any:
        # If a static size is not the true one, the engine's reshape raises.
        is_right = (is_as_given and isinstance(n, int)) or _same(n * prod(given), x.numel())
        return n if is_right else x.numel() // prod(given)

    shape = [inferred(n) if _same(asked, -1) else asked for asked, n in pairs]
    if all(map(_same, shape, result.shape)):
        return result
    return result.as_strided(shape, result.stride(), result.storage_offset())


def _example(n: Any) -> Any:
    return n.node.hint if isinstance(n, torch.SymInt) else n


def _same(a: Any, b: Any) -> bool:
    a, b = expression_of(a), expression_of(b)
    return bool(a == b or (a.free_symbols and b.free_symbols and sympy.expand(a - b) == 0))
