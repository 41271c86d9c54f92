"""Telling TensorRT how large a quotient of sizes gets.

It would take the largest dividend over the least divisor, though both grow together, and then
reserve far too much memory or fear a negative size.
"""

from ..shapes.dim import Dim, Size, clamp, minimum
from ..shapes.intervals import INT32, INT64, Interval
from ..shapes.ranges import largest_value
from .builder import Builder


def quotient(a: Size, b: Size, traced: object) -> Size:
    """`a // b`, which tracing knows as `traced`."""
    most = largest_value(traced) if isinstance(b, Dim) else None
    return a // b if most is None else minimum(a // b, most)


def named_within(net: Builder, size: Dim, within: Interval) -> Size:
    """A name in place of a long formula also keeps every later size short."""
    named = net.sizes.value(net.sizes.vector([size]), net.node.name, INT64)
    return clamp(named, *within) if within.is_within(INT32) else size
