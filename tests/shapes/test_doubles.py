import math
from fractions import Fraction

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from torchtrt_dyn.shapes.float_errors import constant_falls_beside, falls_beside

small = st.integers(1, 180)


@settings(max_examples=2000)
@given(small, small, small, small)
@example(1, 1, 49, 1)
def test_a_whole_product_falls_where_pythons_does(k, p, q, common):
    a, whole = k * q, k * p
    product = a * (p / q)
    assert falls_beside(a, p * common, q * common, is_below=True) == (product < whole)
    assert falls_beside(a, p * common, q * common, is_below=False) == (product > whole)


@pytest.mark.parametrize("factor", [0.7, 0.1, 0.3, 1.1, 0.29, 2.3, 1 / 3, 0.75])
def test_a_product_with_a_constant(factor):
    p, q = Fraction(factor).limit_denominator(1000).as_integer_ratio()
    for n in (*range(0, 3000 * q, q), *range(q, 2**28, q * 99_991), 7):
        assert n * p // q - constant_falls_beside(n, factor, True) == math.floor(n * factor), n
        assert -(-n * p // q) + constant_falls_beside(n, factor, False) == math.ceil(n * factor), n
