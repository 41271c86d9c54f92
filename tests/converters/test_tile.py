import torch

from testbed.rows import assert_one_engine, case, using

from ..harness import in_every_mode

aten = torch.ops.aten
TABLE = torch.arange(12.0).reshape(1, 3, 4)


def table(x):
    return TABLE.to(x.device)


REPEAT = using(
    aten.repeat.default,
    case("same_rank", lambda x: x.tile(2, 1, 3), "b,c,h"),
    case("fewer_counts", lambda x: x.tile(2), "b,c,h"),
    case("more_counts", lambda x: x.tile(2, 1, 3), "h"),
    case("more_counts_two_dynamic", lambda x: x.tile(2, 2, 1, 3), "h,w"),
    case("zero_count", lambda x: x.tile(0, 2), "h"),
    case("zero_count_last", lambda x: x.tile(0), "h,1"),
    case("all_ones", lambda x: x.repeat(1, 1), "b,h"),
    case("twice", lambda x: x.tile(2, 1).tile(1, 3), "b,h"),
    case("empty_input", lambda x: x.tile(0, 1).tile(2, 3), "b,h"),
    case("symbolic_count", lambda x, y: x.tile(y.shape[0], 2), "c,h", "n"),
    case("own_size_as_count", lambda x: x.tile(x.shape[0], 1), "c,h"),
    case("symbolic_count_static_input", lambda x, y: x.repeat(y.shape[0], 1, 1), "1,4,5", "n"),
    case(
        "constant_by_batch",
        lambda x: table(x).repeat(x.shape[0], 1, 1) + x,
        "b,3,4",
        dynamic_only=True,
    ),
    case("to_cover", lambda x, y: x.tile((y.shape[0] + 4) // 5)[: y.shape[0]] + y, "5", "t"),
    case("scalar", lambda x: x.sum().repeat(x.shape[0], 2), "h", tolerance=1e-5),
    case("scalar_input", lambda x, y: x.repeat(y.shape[0]), "", "h"),
    case("scalar_no_counts", lambda x: (x.amax() + 1).repeat(()), "h"),
    case("bool", lambda x: x.tile(2, 3), "h,w:bool"),
    case("long", lambda x: x.tile(2, 3), "h,w:long"),
    case("bfloat16", lambda x: x.tile(2, 3), "h,w:bfloat16"),
    case("uint8", lambda x: x.tile(2, 2, 3), "h,w:uint8"),
    case("rank_8", lambda x: x.tile(2, 1, 1, 1, 1, 1, 1, 2), "n,2,1,2,m,2,1,c"),
)
INTERLEAVE = using(
    aten.repeat_interleave.self_int,
    case("interleave", lambda x: x.repeat_interleave(3, dim=1), "b,c,h"),
    case("interleave_last", lambda x: x.repeat_interleave(2, dim=-1), "b,c,h"),
    case("interleave_flat", lambda x: x.repeat_interleave(2), "c,h"),
    case("interleave_zero", lambda x: x.repeat_interleave(0, dim=1), "b,h"),
    case("interleave_scalar", lambda x, y: x.repeat_interleave(y.shape[0]), "", "n"),
    case("interleave_symbolic", lambda x, y: x.repeat_interleave(y.shape[0], dim=0), "c,h", "n"),
    case(
        "interleave_output_size",
        lambda x: x.repeat_interleave(2, 0, output_size=2 * x.shape[0]),
        "c,3",
        needs_torch="2.14",
    ),
    case("interleave_rank_8", lambda x: x.repeat_interleave(2, dim=4), "n,2,1,2,m,2,1,c"),
)
EXPAND = using(
    aten.expand.default,
    case("expand", lambda x, y: x.expand(y.shape[0], -1, -1, 4) + 1, "c,h,1", "n"),
    case("expand_as", lambda x, y: x.expand_as(y), "b,1,h", "b,c,h"),
    case("expand_static_to_same", lambda x, y: x.expand(y.shape[0], 3).relu(), "1,3", "b"),
    case("expand_to_empty", lambda x: x.expand(-1, 0), "h,1"),
    case("expand_scalar", lambda x: x.amax().expand(x.shape[0], 2), "h"),
    case("expand_reduced", lambda x: x.amax(1, keepdim=True).expand(-1, x.shape[1]), "b,h"),
    case(
        "expand_constant",
        lambda x: torch.cat([table(x).expand(x.shape[0], -1, -1), x], 1),
        "b,h,4",
        dynamic_only=True,
    ),
)


@in_every_mode(REPEAT + INTERLEAVE + EXPAND)
def test_tile(row, entry, shapes):
    assert_one_engine(row, entry, shapes)


def test_tensor_that_is_empty_at_some_sizes():
    assert_one_engine(case("zero", lambda x, y: x.tile(y.shape[0] % 5, 2).tile(2, 1), "c,h", "n"))
