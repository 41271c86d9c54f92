import pytest

from .acceptance import ACCEPTANCE
from .cost import measuring
from .harness import ENTRY_POINTS, assert_one_engine, compiled, each, sampled

# Dynamo fixes the index of `x[:, n // 2]` before any backend sees it, and compiles for each size.
FIXED_BY_DYNAMO = pytest.mark.xfail(reason="torch.compile specializes on the index")


@pytest.mark.parametrize(
    ("row", "entry"),
    [
        pytest.param(
            row,
            entry,
            id=f"{row.name}-{entry}",
            marks=[FIXED_BY_DYNAMO] * ((row.name, entry) == ("slice/select_symbolic", "compile")),
        )
        for row in sampled(ACCEPTANCE)  # The converters' own tables have rows like the rest.
        for entry in ENTRY_POINTS
    ],
)
def test_one_engine(row, entry):
    assert_one_engine(row, entry)


@each(
    row
    for row in ACCEPTANCE
    if row.name in ("window/im2col", "window/col2im_disjoint", "slice/assign", "pad/circular_2d")
)
def test_pure_movement_is_one_kernel_with_no_memory(row):
    with measuring() as cost, compiled(row):
        assert (cost.kernels, cost.activation_bytes) == (1, 0), cost.kernel_names
