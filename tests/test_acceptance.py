import pytest

from testbed.acceptance import ACCEPTANCE
from testbed.computing import COMPUTING
from testbed.cost import measuring
from testbed.rows import ENTRY_POINTS, assert_one_engine, compiled
from testbed.serving import SERVING

from .harness import BUILDS_QUANTIZED, drawn, each


@pytest.mark.parametrize("entry", ENTRY_POINTS)
@pytest.mark.parametrize("row", drawn(ACCEPTANCE, 8), ids=lambda row: row.name)
def test_one_engine(row, entry):
    assert_one_engine(row, entry)


@each(row for row in (*COMPUTING, *SERVING) if BUILDS_QUANTIZED or "int8_linear" not in row.name)
def test_computes_in_one_engine(row):
    assert_one_engine(row, "inputs")


@each(
    row
    for row in COMPUTING
    if row.name.startswith("wrong/") or "stft" in row.name or "lstm" in row.name
)
def test_computes_in_one_engine_under_torch_compile(row):
    assert_one_engine(row, "compile")


@each(
    row
    for row in ACCEPTANCE
    if row.name in ("window/im2col", "window/col2im_disjoint", "slice/assign", "pad/circular_2d")
)
def test_pure_movement_is_one_kernel_with_no_memory(row):
    with measuring() as cost, compiled(row):
        assert (cost.kernels, cost.activation_bytes) == (1, 0), cost.kernel_names
