import pytest
import torch
import torch.nn.functional as F

from testbed.rows import assert_one_engine, case

from ..harness import each


def mirrored_by_a_grid(x):
    rows = torch.linspace(-1, 1, x.shape[2], device=x.device)
    columns = torch.linspace(1, -1, steps=x.shape[3], device=x.device)
    grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1)
    return F.grid_sample(x, grid.expand(x.shape[0], -1, -1, -1), align_corners=True)


def added(start, end, **options):
    return lambda x: x + torch.linspace(start, end(x), x.shape[0], device=x.device, **options)


@each(
    [
        case("grid", mirrored_by_a_grid, "b,2,h,w", tolerance=1e-4),
        case("one step", added(2, lambda x: 5), "k", tolerance=1e-6),
        case("to a size", added(0.5, lambda x: x.shape[0] - 0.5), "t", tolerance=1e-5),
        case("half", added(0, lambda x: 1, dtype=torch.half), "t:half", tolerance=2e-3),
    ]
)
@pytest.mark.filterwarnings("error::torchtrt_dyn.GuardWarning")
def test_the_count_stays_dynamic(row):
    assert_one_engine(row, "inputs")
