"""Inputs at which eager raises, and values that must stay where they are."""

import pytest
import torch
import torch.nn.functional as F
from torchvision import ops

import torchtrt_dyn
from testbed.cost import measuring
from testbed.engines import compiling
from testbed.rows import DEVICE, Function, assert_one_engine, assert_same, case, ranged
from torchtrt_dyn.functional import padded_nms

from ..harness import each

N, LONG = (2, 4, 9), {"dtype": torch.int64}
TABLE = torch.arange(1.0, 13, device=DEVICE).reshape(4, 3)


def engine_of(fn, *specs):
    with compiling(DEVICE) as result:
        engine = torchtrt_dyn.compile(Function(fn), specs, min_block_size=1)
    assert len(result.engines) == 1 and not result.left_to_pytorch
    return engine


def tensor(values):
    return torch.tensor(values, device=DEVICE)


def test_the_filler_of_padded_nms_reads_its_own_image():
    def fn(boxes, scores):
        kept, _ = padded_nms(boxes, scores, 0.5, 3)
        return scores[torch.arange(scores.shape[0], device=scores.device)[:, None], kept]

    inputs = tensor([0.0, 0, 1, 1]).repeat(2, 4, 1), torch.rand(2, 4, device=DEVICE)
    assert_same(engine_of(fn, ranged(2, N, 4), ranged(2, N))(*inputs), fn(*inputs))


def masked_columns(x):
    y, mask = x.clone(), x[0] > 0
    y[:, mask] = x[1][mask]
    return y


@each([case("masked columns", masked_columns, "3,t")], ("inputs", "export"))
def test_a_mask_on_a_later_axis(row, entry):
    with measuring() as cost:
        assert_one_engine(row, entry)
    assert cost.waits == 1


@pytest.mark.parametrize(
    ("fn", "taken", "refused"),
    [
        (lambda x, y: x.index_put((x > 0,), y), [1, 3], [2, 4]),
        (lambda x, y: x.masked_scatter(x > 0, y), [3, 4], [1, 2]),
        (lambda x, y: x.index_put((x.argsort(),), y), [1, 4], [3, 5]),
    ],
    ids=["mask", "masked_scatter", "positions"],
)
def test_the_values_must_fit_their_places(fn, taken, refused):
    engine, x = engine_of(fn, ranged(N), ranged((1, 4, 9))), tensor([1.0, -1, 2, 3])
    for y in (torch.rand(n, device=DEVICE) for n in taken):
        assert_same(engine(x, y), fn(x, y))
    for n in refused:
        with pytest.raises(RuntimeError):
            fn(x.cpu(), torch.rand(n))
        with pytest.raises(RuntimeError):
            engine(x, torch.rand(n, device=DEVICE))


def test_each_box_needs_a_score():
    engine = engine_of(lambda boxes, scores: ops.nms(boxes, scores, 0.5), ranged(N, 4), ranged(N))
    assert engine(tensor([[0.0, 0, 1, 1]] * 3), tensor([1.0, 3, 2])).tolist() == [1]
    with pytest.raises(RuntimeError):
        engine(tensor([[0.0, 0, 1, 1]] * 3), tensor([1.0, 3]))


def test_a_stray_position_reads_nan():
    def fn(x, i):
        columns = i[:, None].expand(-1, 3)
        bags = F.embedding_bag(i[:, None], TABLE, mode="sum")
        from_end = x[i], x[i * 0, i][:, None].expand(-1, 3)
        return F.embedding(i, TABLE), x.index_select(0, i), x.gather(0, columns), bags, *from_end

    engine = engine_of(fn, ranged(N, 3), ranged(N, **LONG))
    i = tensor([2, 4, 2**32 + 1, -9, -1])
    for number, (actual, good) in enumerate(zip(engine(TABLE, i), fn(TABLE, i[:1]), strict=True)):
        assert_same(actual[:1], good)
        assert actual[1:4].isnan().all() and actual[4].isnan().all() == (number < 4)


@pytest.mark.parametrize(
    "fn", [lambda x, i: F.embedding(i, TABLE), lambda x, i: x.index_select(0, i)]
)
def test_that_costs_no_kernel(fn):
    with measuring() as cost:
        engine_of(fn, ranged(N, 3), ranged(N, **LONG))
    assert cost.kernels == 1


def test_a_sequence_longer_than_its_table_of_positions_is_refused():
    def fn(x):
        return x + F.embedding(torch.arange(x.shape[0], device=x.device), TABLE)

    engine = engine_of(fn, ranged(N, 3))
    assert_same(engine(TABLE), fn(TABLE))
    with pytest.raises(RuntimeError):
        engine(torch.ones(5, 3, device=DEVICE))


def test_a_stray_write_leaves_nan():
    def fn(x, i):
        at, ones = i.expand(4, -1), torch.ones(4, i.shape[0], device=x.device)
        rows = torch.arange(4, device=x.device)[:, None]
        return (
            x.scatter_add(1, at.clone() + rows * 0, ones),
            x.scatter(1, at, 7.0),
            x.index_put((rows, at), ones),
            x.index_put((rows, at), ones, accumulate=True),
        )

    engine = engine_of(fn, ranged(4, N), ranged(N, **LONG))
    assert_same(tuple(engine(TABLE, tensor([2, 0]))), fn(TABLE, tensor([2, 0])))
    for stray in (3, -5, 2**32):
        assert all(x.isnan().any() for x in engine(TABLE, tensor([2, 0, stray])))


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, i: x[i],
        lambda x, i: TABLE[x.index_select(0, i)],
        lambda x, i: x.scatter(0, i, 1),
        lambda x, i: x.index_put((i,), i),
    ],
)
def test_a_stray_position_among_integers_raises(fn):
    engine, x = engine_of(fn, ranged(N, **LONG), ranged(N, **LONG)), tensor([3, 0, 1])
    assert_same(engine(x, tensor([2, 0])), fn(x, tensor([2, 0])))
    with pytest.raises((RuntimeError, IndexError)):
        engine(x, tensor([3, 0]))


@pytest.mark.parametrize("ratio", [2, -1])
def test_what_is_not_finite_stays_in_its_bins(ratio):
    def fn(x, rois):
        return ops.roi_align(x, rois, 3, 1.0, ratio, aligned=True)

    x = torch.rand(2, 2, 12, 12, device=DEVICE)
    x[0, 0, 3, 3], x[0, 1, 9, 11], x[1, 1, 11, 5] = torch.nan, torch.inf, -torch.inf
    rois = tensor(
        [
            [0, 1.0, 1, 8, 8],
            [1, 1, 1, 8, 8],
            [0, 6, 6, 19, 11],
            [1, -70, 2, 90, 30],
            [1, 4, 4, 4, 9],
        ]
    )
    actual = engine_of(fn, ranged(2, 2, 12, (4, 12, 16)), ranged(N, 5))(x, rois)
    assert_same(actual, fn(x, rois), 1e-5)
    assert actual[0].isnan().any() and actual[1].isfinite().all()


class Stepping(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("at", tensor([1]))

    def forward(self, x):
        found = x[self.at] + x
        if self.step:
            self.at += self.step
        return found


def test_a_position_in_a_buffer_is_checked_only_if_it_is_state():
    specs, x = [ranged(N, **LONG)], tensor([3, 4])
    fixed, moving = (torchtrt_dyn.check(Stepping(step), specs) for step in (0, 1))
    assert fixed.ok and "checks_passed" not in str(fixed) and "checks_passed" in str(moving)
    with compiling(DEVICE):
        engine = torchtrt_dyn.compile(Stepping(1), specs, min_block_size=1)
    assert engine(x).tolist() == [7, 8]
    with pytest.raises(RuntimeError, match="out of bounds"):
        engine(x)


@pytest.mark.parametrize(("rows", "is_checked"), [(11, False), (10, True)])
def test_counted_positions_are_checked_only_if_they_can_stray(rows, is_checked):
    def fn(x):
        mask = (x != 1).int()
        return torch.arange(rows, device=x.device).flip(0)[(mask.cumsum(0) * mask).long() + 1]

    report = torchtrt_dyn.check(Function(fn), [ranged(N, **LONG)])
    assert ("checks_passed" in str(report)) == is_checked


@pytest.mark.parametrize(
    ("low", "high", "is_checked"), [(0, 3, False), (0, 4, True), (-5, 3, True)]
)
def test_clamped_positions_are_checked_only_if_they_can_stray(low, high, is_checked):
    def fn(x):
        return TABLE.long()[x.clamp(low, high)]

    report = torchtrt_dyn.check(Function(fn), [ranged(N, **LONG)])
    assert ("checks_passed" in str(report)) == is_checked
