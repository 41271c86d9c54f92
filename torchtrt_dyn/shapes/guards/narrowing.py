"""PyTorch takes a guard on one size for a narrower range, and then forgets the guard."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

import sympy

from ..._compat import ShapeEnv
from ...graph import frames

frames.SYMBOLIC_NUMBERS.add(__file__)


@contextmanager
def keeping_ranges() -> Iterator[None]:
    """Let a guard such as `w > 20` be a guard, where PyTorch would silently narrow the range."""
    stock = ShapeEnv._refine_ranges

    def refine(env: ShapeEnv, condition: sympy.Basic) -> None:
        if not condition.free_symbols <= env.backed_var_to_val.keys():
            stock(env, condition)

    with patch.object(ShapeEnv, "_refine_ranges", refine):
        yield
