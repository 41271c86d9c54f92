"""New rows are written into a cache in place, where their positions are known to be in a row."""

import pytest
import torch
from torch import nn

import torchtrt_dyn
from testbed.cost import measuring
from testbed.rows import DEVICE, assert_same, ranged
from torchtrt_dyn._compat import UPDATES_CACHES_IN_PLACE


class Cached(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.write = write
        self.register_buffer("cache", torch.zeros(2, 2, 32, 4, device=DEVICE))

    def forward(self, rows, at):
        self.write(self.cache, rows, at)
        return self.cache.sum(2) + self.cache[:, :, 9]


def run_from(at, rows):
    return at[0] + torch.arange(rows.shape[2], device=at.device)


def by_slice(cache, rows, at):
    start = at[0].item()
    torch._check(start >= 0)
    torch._check(start < 20)
    cache[:, :, start : start + rows.shape[2]] = rows


def by_index(cache, rows, at):
    cache[:, :, run_from(at, rows)] = rows


CONSECUTIVE = {
    "index_copy_": lambda cache, rows, at: cache.index_copy_(2, run_from(at, rows), rows),
    "index_put_": by_index,
    "slice": by_slice,
    "from the start": lambda cache, rows, at: cache[:, :, : rows.shape[2]].copy_(rows),
}


def checked(write, count):
    at = ranged(count, dtype=torch.int64, tensor_domain=(0, 20))
    return torchtrt_dyn.check(
        Cached(write), [ranged(2, 2, count if count == 3 else (1, 3, 8), 4), at]
    )


def assert_follows(report, write, calls):
    eager = Cached(write)
    for n, positions in calls:
        inputs = torch.randn(2, 2, n, 4, device=DEVICE), torch.tensor(positions, device=DEVICE)
        assert_same(report.run(*inputs), eager(*inputs), 1e-5)


@pytest.mark.parametrize("name", CONSECUTIVE)
def test_consecutive_rows_are_written_in_place(name):
    report = checked(CONSECUTIVE[name], 1)
    assert report.ok, str(report)
    assert [state["aliased"] for state in report.as_json()["state"]] == [UPDATES_CACHES_IN_PLACE]
    assert_follows(report, CONSECUTIVE[name], [(8, [0]), (1, [8]), (3, [9])])


@pytest.mark.skipif(not UPDATES_CACHES_IN_PLACE, reason="this release copies the cache")
def test_the_count_of_rows_is_not_copied_to_the_gpu():
    with measuring() as cost:
        assert checked(CONSECUTIVE["index_copy_"], 1).ok
    assert cost.kernel_names and not any("HostToDevice" in name for name in cost.kernel_names)


def test_other_positions_are_still_right():
    def write(cache, rows, at):
        cache.index_copy_(2, at, rows)

    report = checked(write, 3)
    assert [state["aliased"] for state in report.as_json()["state"]] == [False]
    assert_follows(report, write, [(3, [9, 2, 30]), (3, [1, 0, 9])])


def test_rows_past_the_end_are_never_taken_for_an_answer():
    report = checked(CONSECUTIVE["index_copy_"], 1)
    rows, at = torch.ones(2, 2, 4, 4, device=DEVICE), torch.tensor([30], device=DEVICE)
    assert report.run(rows, at).isnan().all()
