from hypothesis import example, given, settings
from hypothesis import strategies as st

from torchtrt_dyn.sizes.doubles import falls_beside

small = st.integers(1, 180)


@settings(max_examples=2000)
@given(small, small, small, small)
@example(1, 1, 49, 1)
def test_a_whole_product_falls_where_pythons_does(k, p, q, common):
    a, whole = k * q, k * p
    product = a * (p / q)
    assert falls_beside(a, p * common, q * common, is_below=True) == (product < whole)
    assert falls_beside(a, p * common, q * common, is_below=False) == (product > whole)
