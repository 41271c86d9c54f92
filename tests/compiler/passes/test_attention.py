"""A row with no key gives zeros. Where the mask rules that out, it costs nothing."""

import pytest
import torch
import torch.nn.functional as F

from testbed.rows import CPU, assert_one_engine, case

MASKS = {
    "causal": (lambda keys, rows: keys <= rows, False),
    "finite": (lambda keys, rows: torch.where(keys < rows, 0.0, -1e9), False),
    "strictly causal": (lambda keys, rows: keys + 1 <= rows, True),
    "from the row on": (lambda keys, rows: (rows <= keys) & (keys < 3), True),
    "infinite": (lambda keys, rows: torch.where(keys < rows, 0.0, -torch.inf), True),
}


@pytest.mark.parametrize("name", MASKS)
def test_rows_are_zeroed_only_where_one_may_have_no_key(name):
    mask, may_be_empty = MASKS[name]

    def fn(q):
        at = torch.arange(q.shape[2])
        return F.scaled_dot_product_attention(q, q, q, mask(at[None], at[:, None]))

    model = assert_one_engine(case(name, fn, "b,2,t,16", tolerance=1e-4), "inputs", device=CPU)
    assert any("[REDUCE]-[torchtrt_dyn]-[any" in x.name for x in model.layers) == may_be_empty
