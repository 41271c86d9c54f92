"""From a float that was computed from sizes back to a size."""

from typing import cast

import numpy as np
import torch

from ..blockers import Blocker, warn
from ..graph.nodes import describe
from ..shapes.dim import Dim, Size, at_most, bounds, equal, less
from ..shapes.intervals import INT32
from ..shapes.real import (
    CEIL,
    FLOOR,
    TRUNC,
    Operand,
    Real,
    Rounding,
    divides_by_a_size,
    is_in_doubt,
    reach_of,
    rounded,
)
from .builder import Builder
from .quotients import named_within
from .tensor import Unary


def to_integer(net: Builder, value: Operand, rounding: Rounding) -> Size:
    """A float that was computed from sizes, rounded as Python rounds it."""
    size, is_pythons = (exact := rounded(value, rounding)) or _rounded_in_float32(
        net, value, rounding
    )
    if not is_pythons:
        doubt = is_in_doubt(value, rounding) if exact else _is_near_a_step(net, value, rounding)
        net.require(1 - doubt, "Python's rounding errors decide this size. Compute it with //.")
        problem = (
            "A size is rounded from a float. The engine refuses the inputs at which Python's own "
            "rounding errors would decide it."
        )
        warn(Blocker("rounding", problem, describe(net.node), "Compute it with //."))
    if not (isinstance(size, Dim) and is_pythons and divides_by_a_size(value)):
        return size
    return named_within(net, size, reach_of(value, rounding) or bounds(size))


def _rounded_in_float32(net: Builder, value: Operand, rounding: Rounding) -> tuple[Size, bool]:
    x = net.scalar(value, torch.float32, rank=1)
    op = {np.floor: Unary.FLOOR, np.ceil: Unary.CEIL, np.rint: Unary.ROUND}
    if rounding.of_floats in op:  # The cast truncates.
        x = net.unary(op[rounding.of_floats], x)
    size = net.sizes.value(x.itensor, net.node.name, INT32)
    # A square root is correctly rounded, so it is an integer only for a square.
    is_root = isinstance(value, Real) and value.function is np.sqrt
    if not (is_root and isinstance(n := cast(Real, value).operands[0], Size)):
        return size, False
    if bounds(n).upper < 2**24:
        return size, True
    # Past that, float32 has rounded the size itself, and the root may be off by one.
    floor = size - less(n, size * size) + at_most((size + 1) * (size + 1), n)
    if rounding in (FLOOR, TRUNC):
        return floor, True
    return floor + less(0 if rounding is CEIL else floor, n - floor * floor), True


def _is_near_a_step(net: Builder, value: Operand, rounding: Rounding) -> Size:
    """Whether float32's errors could reach across one."""
    low, high = (
        _rounded_in_float32(net, Real(np.multiply, (value, 1 + error)), rounding)[0]
        for error in (-1e-6, 1e-6)
    )
    return 1 - equal(low, high)
