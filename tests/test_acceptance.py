import pytest

from .acceptance import ACCEPTANCE
from .harness import ENTRY_POINTS, assert_one_engine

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
        for row in ACCEPTANCE
        for entry in ENTRY_POINTS
    ],
)
def test_one_engine(row, entry):
    assert_one_engine(row, entry)
