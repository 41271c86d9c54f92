"""Shape inference that knows `n + (m - n % m) % m` to be a multiple of `m`.

Otherwise nothing cancels when an image is cut into windows, and each block doubles every size.
"""

import math
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch

from ..._compat import FloorDiv, Mod, PythonMod, rewrite_size


def rounding_up_to_multiples() -> AbstractContextManager[object]:
    stock = torch.SymInt.__mod__

    def modulo(size: Any, m: Any) -> Any:
        result: Any = stock(size, m)
        if isinstance(m, int) and m > 1 and isinstance(result, torch.SymInt):
            inner = m - size.node.expr
            if (
                isinstance(inner, Mod | PythonMod)
                and inner.args[1] == m
                and result.node.hint is not None
            ):
                n = inner.args[0]
                # In lowest terms, so that half the size in half the window has the same count.
                common = math.gcd(m, *map(int, n.as_coefficients_dict().values()))
                rewrite_size(result, m * FloorDiv((n + m) / common - 1, m // common) - n)
        return result

    return patch.object(torch.SymInt, "__mod__", modulo)
