import os

import pytest
import torch

from torchtrt_dyn.errors import UsageError

from .chains import Chain, assert_promise, chain_of
from .harness import thorough_only

# `./dev chains` sets this for a long run.
LONG_RUN = int(os.environ.get("CHAINS", 0))
FIRST = int(os.environ.get("FIRST_CHAIN", 0))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + (LONG_RUN or 10)))
def test_a_random_chain_keeps_the_promise(seed):
    chain = chain_of(seed)
    print(chain)
    assert_promise(chain)


SLOW = {
    "chunks of what is empty at opt",
    "two branches on remainders",
    "an axis that shrinks as another grows",
}


def found(name, axes, *steps, dtype="float32"):
    marks = [thorough_only] * (name in SLOW and not LONG_RUN)
    return pytest.param(Chain(axes, dtype, list(steps)), id=name, marks=marks)


N = (2, 4, 6)
FINDS = [
    found("unbatched pooling", [N, N, N], "F.avg_pool2d(x, 2)"),
    found("pooling no channel", [(1, 4, 6), (4, 4, 4)], "x[2:3]", "F.max_pool1d(x, 3)"),
    found("no bins", [N, N, N], "F.adaptive_avg_pool2d(x, (0, 3))"),
    found("sometimes no bins", [N, N, N], "F.adaptive_avg_pool2d(x, (-s[0] % 3, 3))"),
    found("uneven static bins", [(2,) * 3, (5,) * 3, (7,) * 3], "F.adaptive_avg_pool2d(x, (3, 4))"),
    found(
        "mirrored bytes",
        [N, N],
        "torchtrt_dyn.functional.mirror_pad(x, (0, 2), 'symmetric')",
        dtype="uint8",
    ),
    found("flipping nothing", [N, N], "x[4:1]", "x.flip(0)"),
    found("padding no channel", [N, (3, 5, 6), N], "x[:, :-4]", "padded(x, (1, 2), 'replicate')"),
    found("1-D nearest that doubles", [N, N, N], "F.interpolate(x, scale_factor=2.25)"),
    found(
        "a guard on the least of two sizes",
        [(2, 4, 8), (2, 3, 6), (2, 2, 2), (4, 7, 9)],
        "x.diagonal(0, -1, 1)",
        "padded(x, (s[0] - 2, 3), 'circular')",
        "unshuffled(F.pad(x, (0, -x.shape[-1] % 2, 0, -x.shape[-2] % 2)), 2)",
    ),
    found(
        "two sizes that are equal only in the example",
        [(4, 7, 9), (2, 2, 2), (2, 5, 8), (3, 5, 5)],
        "x.unsqueeze(0).expand(s[0], *x.shape).roll(-5)",
        "F.pad(x, (1, 3, 0, -x.shape[4]))",
        "x.split([1, x.shape[-1] - 1], -1)[1].flip(0)",
    ),
    found("as many rows as the example", [(1, 3, 7), N], "x.reshape(3, -1)", "x.tile(x.shape[1])"),
    found("rows that divide the example", [N, N], "x.reshape(2, -1)", "x.roll(x.shape[1] // 2, 1)"),
    found("no rows at one end", [(1, 3, 5), (4, 4, 4)], "x.reshape(s[0] - 2, -1)", "x[:, :-5]"),
    found("one bin or none", [N, (2, 2, 3), N], "F.adaptive_avg_pool2d(x, (s[1] - 2, 1))"),
    found(
        "an axis that shrinks as another grows",
        [(1, 4, 6), (2, 3, 7)],
        "padded(x, (-4, s[0] - 2), 'reflect')",
        "x.unsqueeze(0)",
        "x[:, :torch.sym_min(s[1], 3)]",
        "assigned(x, (..., slice(-torch.sym_min(x.shape[1], 3), -x.shape[2], 2)), 1)",
    ),
    found(
        "a mirror that is negative at a batch of 1",
        [(1, 3, 4), (4, 5, 6)],
        "torchtrt_dyn.functional.mirror_pad(x, (3, s[0] - 2), 'symmetric')",
    ),
    found(
        "cropping one padded axis away", [(2, 2, 2), N, N], "padded(x, (1, -3, 1, 2), 'replicate')"
    ),
    found(
        "resizing channels that were cropped away",
        [N, (1, 5, 6), N],
        "F.pad(x, (0, 0, -3, 0))",
        "F.interpolate(x, size=3)",
    ),
    found(
        "a length that is always 1 hides no guard",
        [(2, 2, 2), (3, 6, 8), (4, 6, 8)],
        "assigned(x, (..., slice(-5, -3, 2)), 1)",
        "assigned(x, (..., slice(-((x.shape[2] + 2) // 3), s[1] // 2)), 1)",
    ),
    found(
        "a slice that is clamped only where a length is 1",
        [(1, 4, 7), (4, 6, 9)],
        "torch.cat([x, x[(s[1] + 2) // 3 :]])",
        "x[:, : -x.shape[0] % 3]",
    ),
    found("resizing the last chunk", [N, N, N], "x.chunk(2)[-1]", "F.interpolate(x, size=2)"),
    found("a size read from two of a batch", [(1, 3, 4), N], "x[:2]", "x.tile(x.shape[0])"),
    found("a size read from a tail", [(1, 3, 4), N], "x[2:]", "F.pad(x, (x.shape[0], 1))"),
    found("two sizes in a bound", [(1, 3, 4), (1, 3, 4)], "x[s[1] - 2 :]", "x.tile(x.shape[0])"),
    found("assigning to a batch's worth", [(1, 3, 4), (2, 2, 2)], "assigned(x.T, slice(s[0]), 1)"),
    found(
        "an assignment to no row",
        [(2, 5, 7), (1, 2, 2)],
        "x.diagonal(1, 1, 0).unsqueeze(0)",
        "assigned(x, slice(0, s[1] // 2), x.flip(0)[: s[1] // 2])",
    ),
    found("halves of odd rows", [(2, 3, 5), N, N], "x.reshape(2, -1)", "x.flatten()", "x.flip(0)"),
    found(
        "assigning to what is empty at the opt size",
        [(2, 5, 9), (2, 4, 7), (1, 3, 5)],
        "x[-s[2] : s[2] - 2]",
        "assigned(x, (..., -torch.sym_min(s[1], 3)), 1)",
    ),
    found("no rows of no columns", [N, (1, 2, 4)], "x[:, :0]", "x.reshape(-s[1] % 3, -1)"),
    found("one chunk at the opt size", [(1, 4, 5)], "x[2::2]", "x.chunk(2)[-1]", "x.flip(0)"),
    found("one column at opt", [(3, 4, 6), N], "x[:, (s[0] + 2) // 3 :: 2]", "x.roll(1, -1)"),
    found(
        "one window at opt and none at min",
        [(1, 3, 6), (4, 4, 4), (3, 3, 3)],
        "x.unfold(-3, 3, 2)",
        "x.unfold(3, 2, 3)",
        "assigned(x, (..., slice(0, 1, 3)), 1)",
    ),
    found(
        "a length of 1 that grows just where another is 1",
        [(1, 2, 3)],
        "x.tile(x.shape[0], 1).diagonal(1, -1, 0).roll(-1)",
        "x.roll(1, -1).split([s[0] - 2, x.shape[-1] - s[0] + 2])[1]",
    ),
    found("joining nothing", [(1, 2, 4)], "x[3:]", "torch.cat([x, x[1:]])", "x.chunk(2)[-1]"),
    found(
        "chunks of what is empty at opt",
        [(3, 5, 7)],
        "x[torch.sym_min(s[0], 3) : x.shape[0] - 2]",
        "x.chunk(2)[-1]",
        "x.tensor_split(3)[0]",
    ),
    found(
        "no columns at opt",
        [(1, 2, 3), N],
        "x.split([s[0] - 2, s[1] - s[0] + 2], -1)[0]",
        "assigned(x, slice(0, 2), x.flip(0)[:2])",
        "x.flip(0)",
    ),
    found(
        "a length that is 1 only at the second example",
        [(1, 2, 4)],
        "x.narrow_copy(0, 2, s[0] - 2).tensor_split(3)[1]",
        "assigned(x, slice(0, 0), x.flip(0)[:0])",
        "torchtrt_dyn.functional.mirror_pad(x, (x.shape[0], -x.shape[0] % 3), 'symmetric')",
    ),
    found("im2col of nothing", [(2, 4, 7), (1, 4, 6), N], "x[:, :-1]", "F.unfold(x, 2, padding=2)"),
    found(
        "a length that is 0 only at the second example",
        [(3, 6, 6), (3, 6, 6)],
        "torch.cat([x, x[5:]])",
        "x.flip(0)",
    ),
    found("sections of 1", [(2, 2, 2), (1, 3, 4)], "x.tensor_split(3, -1)[1]", "x.unsqueeze(1)"),
    found(
        "a length that is 1 at every size but 1",
        [N, (1, 2, 4)],
        "x.tensor_split(3, 1)[1]",
        "(x[..., None] * torch.arange(2, device=x.device)).flip(0)",
    ),
    found(
        "one row of windows, read in two dtypes",
        [N, (3, 3, 3), (2, 2, 2), (4, 5, 8)],
        "F.unfold(x, 2, stride=3)",
        "x.flip(2) + x.half()",
    ),
    found("one element makes one chunk", [(1, 4, 5), N], "x.chunk(2)[-1]", "x.flip(0)"),
    found(
        "writes through two uneven chunks",
        [(3, 4, 5), (1, 2, 6)],
        "written(x, lambda y: y.chunk(2, 0)[-1])",
        "written(x, lambda y: y.chunk(2, 1)[0])",
        "x.flip(0)",
    ),
    found(
        "the shorter side resized",
        [(1, 1, 1), (1, 1, 1), (4, 5, 9), (4, 6, 9)],
        "F.interpolate(x, (4, int(4 * s[3] / s[2]))) if s[2] < s[3] else x.transpose(2, 3)",
        "x.flip(0)",
    ),
    found("more chunks of 1", [(2, 4, 4), N], "x.chunk(3)[-1]", "x.flip(0)"),
    found("the least of nothing", [(0, 7, 7)], "x.min(0).values if x.numel() == 0 else x + 1"),
    found("the largest of each empty row", [N, (0, 4, 6)], "x.amax(1)", "x.flip(0)"),
    found(
        "attention, and a loop in another trace",
        [(4, 5, 8), (3, 4, 6)],
        "attended(x / 99)",
        "recurred(x) if x.shape[1] == 3 else x.flip(0)",
    ),
    found(
        "two branches on remainders",
        [(2, 3, 4), (3, 6, 10), (4, 7, 9), (4, 5, 9)],
        "padded(x, (2, (s[1] + 2) // 3, -(-s[3] % 3), 0), 'reflect') if s[0] % 2 else x[..., 4::3]",
        "torchtrt_dyn.functional.mirror_pad(x, (3, 3), 'symmetric') if s[2] % 2 else x.flip(0)",
    ),
    found(
        "a side that crops more than its least size has",
        [(2, 5, 8), (2, 3, 7)],
        "x[..., (-s[0] % 3)::1]",
        "F.pad(x, (-3, 3), value=1) if x.shape[0] == 2 else x.repeat_interleave(2, 0)",
    ),
    found(
        "attention on what is empty at opt",
        [(3, 6, 7), (0, 4, 6), (4, 6, 8), (2, 2, 2)],
        "x[:, : -x.shape[0] % 3]",
        "x.contiguous().select_scatter(x.select(0, 0), 0, s[0] // 2)",
        "attended(x / 99)",
        "attended(x / 99)",
    ),
    found("seven traces, nested", [(1, 4, 5), (0, 5, 6)], "x.chunk(3)[-1]", "x.flip(0)"),
]


@pytest.mark.parametrize("chain", FINDS)
def test_what_the_long_run_found(chain):
    assert_promise(chain)


@pytest.mark.xfail(
    torch.__version__ >= "2.14",
    raises=UsageError,
    reason="lowering assumes that the tensor is not empty",
)
def test_assignment_to_a_tensor_that_is_empty_at_opt():
    steps = ["x.tile(s[0] - 2, 1)", "x.transpose(0, 1)", "assigned(x, (..., 1), 1)", "x[:3]"]
    assert_promise(Chain([(1, 2, 4), (4, 4, 4), (3, 5, 6)], "float32", [*steps, "x.flip(0)"]))
