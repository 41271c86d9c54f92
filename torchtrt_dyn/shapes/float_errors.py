"""Python's `a * (p / q)` in integers. Where that should be whole, a double may fall beside it.

`49 * (1 / 49)` is 0.9999999999999999, and detectors resize their images by such a product.
"""

from fractions import Fraction

from .dim import Size, at_most, bounds, equal, less

LIMIT = 2**15  # For `a`, and for `p / q` and its inverse. Then all steps fit into 64 bits.


def _leading_bit(n: Size) -> Size:
    """The largest power of two that is not above `n`."""
    bits = range(1, min(bounds(n).upper.bit_length(), 32))
    return 1 + sum(2 ** (bit - 1) * at_most(2**bit, n) for bit in bits)


def falls_beside(a: Size, p: Size, q: Size, is_below: bool) -> Size:
    """Whether the product is whole, and the double lies below it, or else above it."""
    whole, unit = a * p // q, _leading_bit(p * LIMIT // q)
    # What remains when the quotient is cut to 53 bits, in steps that do not overflow.
    remainder = p * (LIMIT**2 // unit) % q * 2**19 % q * 2**18 % q
    error = remainder if is_below else q - remainder
    # Twice the leading bit of the product's neighbour, which sets the gap between doubles there.
    gap = _leading_bit(2 * whole - is_below)
    passes_half_the_gap = less(q * gap * (LIMIT // 4), a * unit * error)
    return equal(a * p % q, 0) * less(2 * error, q) * passes_half_the_gap


def constant_falls_beside(n: Size, factor: float, is_below: bool) -> Size | None:
    """Likewise for `n * 0.7`. None unless `factor` is the double nearest to a simple fraction."""
    meant = Fraction(factor).limit_denominator(LIMIT)
    if not (factor > 0 and float(meant) == factor and bounds(n).upper * meant < 2**30):
        return None
    error = (1 - Fraction(factor) / meant) * (1 if is_below else -1)
    if error <= 0 or (reach := Fraction(1, 2**53) / error) >= 2:
        return 0
    p, q = meant.as_integer_ratio()
    whole = n * p // q
    # The error is a fixed share of the product, and half the gap a share of its leading bit.
    scaled = whole * (2**31 // _leading_bit(2 * whole - is_below)) * 2
    return equal(n * p % q, 0) * less(int(reach * 2**31), scaled)
