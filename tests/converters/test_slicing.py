import torch

import torchtrt_dyn
from testbed.rows import assert_one_engine, case, compiled, using

from ..harness import each, in_every_mode

aten = torch.ops.aten

SLICE = using(
    aten.slice.Tensor,
    case("crop_to_other", lambda x, y: x[..., : y.shape[-1]] + y, "b,t", "b,d"),
    case("centre", lambda x: x[:, x.shape[1] // 4 : -(x.shape[1] // 4)], "b,t"),
    case("last_symbolic", lambda x, y: x[:, -y.shape[0] :], "b,t", "n"),
    case("stop_past_end", lambda x: x[:, 3:500], "b,t"),
    case("start_before_begin", lambda x: x[:, -500:], "b,t"),
    case("last_20_of_12", lambda x: x[:, -20:], "b,12"),
    case("reversed_bounds", lambda x: x[:, 5:2], "b,t"),
    case("start_past_end", lambda x: x[:, 8:], "b,h", ranges={"h": (4, 5, 7)}),
    case("last_column", lambda x: x[:, -1:], "b,t"),
    case("step", lambda x: x[..., 1::2, ::3], "b,h,w"),
    case("huge_step", lambda x: x[:, 1 :: 2**40], "b,t"),
    case("symbolic_step", lambda x, y: x[:, :: y.shape[0]], "b,t", "n"),
    case("narrow", lambda x: x.narrow(1, x.shape[1] // 3, 4), "b,t"),
)
SELECT = using(
    aten.select.int,
    case("select_symbolic", lambda x: x.select(1, x.shape[1] // 2), "b,t"),
    case("select_last", lambda x: x[-1], "h,w"),
    case("select_to_scalar", lambda x: x[-2], "t"),
)
SPLIT = [
    case("chunk", lambda x: x.chunk(2, 1), "b,2*t", uses=aten.split.Tensor),
    case("split_uneven", lambda x: x.split(3, -1), "b,8", uses=aten.split.Tensor),
    case(
        "split_symbolic",
        lambda x, y: x.split([y.shape[0], 0, x.shape[1] - y.shape[0]], 1),
        "b,t",
        "n",
        uses=aten.split_with_sizes.default,
    ),
    case("unsafe_chunk", lambda x: x.unsafe_chunk(3, 1), "b,6,t", uses=aten.unsafe_split.Tensor),
    case(
        "sections",
        lambda x: x.tensor_split(3, -1),
        "t",
        uses=aten.split_with_sizes.default,
        dynamic_only=True,
    ),
    case(
        "narrow_copy",
        lambda x: x.narrow_copy(1, -5, x.shape[0]),
        "b,t",
        uses=aten.narrow_copy.default,
    ),
    case("unbind", lambda x: x.unbind(1), "b,3,t", uses=aten.unbind.int),
]
REORDER = [
    *using(
        aten.flip.default,
        case("flip", lambda x: x.flip(1, -1), "b,h,w"),
        case("rot90", lambda x: x.rot90(1, (1, 2)), "b,h,w"),
    ),
    *using(
        aten.roll.default,
        case("roll", lambda x: x.roll((-3, 2), (1, 2)), "b,h,w"),
        case("roll_past_size", lambda x: x.roll(50, 1), "b,h"),
        case("roll_flat", lambda x: x.roll(5), "h,w"),
        case("roll_one_axis_twice", lambda x: x.roll((1, 2), (1, -1)), "h,w"),
        case("roll_half", lambda x: x.roll((x.shape[0] // 2, x.shape[1] // 2), (0, 1)), "h,w"),
        case("roll_empty", lambda x: x.roll(1, 0), "0,c"),
    ),
    *using(
        aten.diagonal.default,
        case("diagonal", lambda x: x.diagonal(1, 1, 2), "b,h,w"),
        case("diagonal_below", lambda x: x.diagonal(-2, -1, 0), "h,c,w"),
        case("diagonal_outside", lambda x: x.diagonal(9, 1, 2), "b,3,4"),
    ),
    case("gather", lambda x: x.gather(1, x.argmax(1, True)), "b,h,w", uses=aten.gather.default),
]


@in_every_mode(SLICE + SELECT + SPLIT + REORDER)
def test_slicing(row, entry, shapes):
    assert_one_engine(row, entry, shapes)


CLAMPED_AT_SOME_SIZES = using(
    aten.slice.Tensor,
    case("last_20", lambda x: x[:, -20:] * 2, "2,t"),
    case("from_8", lambda x: x[:, 8:], "2,h"),
    case("to_15", lambda x: x[:, 3:15:2], "2,t"),
    case("both_ends", lambda x: x[:, 7:-7], "2,t"),
    case("either_sign", lambda x, y: x[:, y.shape[0] - 3 :], "2,9", "n"),
    case("minus_zero", lambda x: x[:, : -(x.shape[1] % 3)], "2,t"),
    case("two_of_a_batch", lambda x: x[:2] * 2, "b,3"),
    case("assigned", lambda x: x.slice_scatter(x[:, -20:] * 2, 1, -20), "2,t"),
)


@each(CLAMPED_AT_SOME_SIZES)
def test_every_size_is_clamped_as_python_clamps(row):
    with compiled(row, "inputs") as model:
        assert len(model.result.engines) == 1 and row.uses in model.converted
        for sizes in row.every_size():
            model.assert_matches_eager(sizes)


def test_sections_at_every_remainder_and_of_too_few_elements():
    row = case("sections", lambda x: x.tensor_split(5), "k", ranges={"k": (1, 11, 14)})
    with torchtrt_dyn.enforce_guards(), compiled(row, "inputs") as model:
        assert aten.split_with_sizes.default in model.converted
        for sizes in row.every_size():
            model.assert_matches_eager(sizes)


def test_bound_from_another_input_is_clamped():
    row = case("other", lambda x, y: x[:, -y.shape[0] :], "2,d", "n", ranges={"n": (2, 3, 9)})
    with compiled(row, "inputs") as model:
        for sizes in row.every_size():
            model.assert_matches_eager(sizes)


@in_every_mode(
    [
        *using(
            aten.index_select.default,
            case("index_select", lambda x, y: x.index_select(-1, (y > 0).long()), "b,c,t", "n"),
            case("one index", lambda x, y: x.index_select(1, (y > 0).int()), "b,t:uint8", ""),
        ),
        case(
            "cumsum",
            lambda x: x.cumsum(0),
            "h,w",
            tolerance=1e-5,
            uses=aten.cumsum.default,
            dynamic_only=True,
        ),
        case(
            "count", lambda x: x.cumsum(-1), "b,t:bool", uses=aten.cumsum.default, dynamic_only=True
        ),
        case(
            "large sums",
            lambda x: x.cumsum(1),
            "b,t:int",
            uses=aten.cumsum.default,
            dynamic_only=True,
        ),
    ]
)
def test_positions(row, entry, shapes):
    assert_one_engine(row, entry, shapes)
