import torch
import torch.nn.functional as F

from testbed.rows import ENTRY_POINTS, assert_one_engine, case, compiled, using

from ..harness import each, in_every_mode

aten = torch.ops.aten


def there_and_back(name, inputs, kernel, **settings):
    def fn(x):
        return F.fold(F.unfold(x, kernel, **settings), x.shape[-2:], kernel, **settings)

    return case(name, fn, inputs, tolerance=1e-5)


def windows_of_a_transposed_view(x):
    y = (x * 2).transpose(0, 1).view(x.shape[1], x.shape[0], 2, 2)
    return y.as_strided((*y.shape[:2], 3), (*y.stride()[:2], 1)) + 1


ROWS = [
    *using(
        aten.unfold.default,
        case("frames", lambda x: x.unfold(-1, 8, 3), "b,t"),
        case("disjoint_frames", lambda x: x.unfold(1, 4, 4), "b,t,c"),
        case("frames_with_gaps", lambda x: x.unfold(0, 2, 5), "t"),
        case("patches", lambda x: x.unfold(2, 4, 2).unfold(3, 4, 2), "b,3,h,w"),
    ),
    *using(
        aten.im2col.default,
        case("im2col", lambda x: F.unfold(x, 3, padding=1), "b,3,h,w"),
        case("im2col_dilated", lambda x: F.unfold(x, (2, 3), (2, 1), stride=2), "b,c,h,w"),
        case("im2col_unbatched", lambda x: F.unfold(x, 2, padding=(0, 2)), "c,h,w"),
    ),
    *using(
        aten.col2im.default,
        there_and_back("col2im", "b,2,h,w", 3, padding=1),
        there_and_back("col2im_disjoint", "b,2,2*h,2*w", 2, stride=2),
        there_and_back("col2im_dilated", "b,c,h,w", (2, 3), dilation=(3, 2), stride=(2, 1)),
        there_and_back("col2im_with_gaps", "c,h,w", 2, stride=3, padding=(1, 0)),
    ),
    *using(
        aten.as_strided.default,
        case("as_strided", lambda x: x.as_strided((x.shape[0] - 3, 4), (1, 1)), "t"),
        case("as_strided_offset", lambda x: x.as_strided((3, 2), (x.shape[1], 2), 1), "h,w"),
        case("as_strided_transposed", lambda x: x.mT.as_strided((4, 3), (2, 1)), "h,w"),
        case("as_strided_whole", lambda x: x.mT.as_strided((x.shape[0], 1, 4), (4, 9, 1)), "h,4"),
        case("as_strided_of_a_view", windows_of_a_transposed_view, "n,m,4"),
        case("as_strided_crossed", lambda x: x.as_strided((4, x.shape[0]), (1, 4)), "h,4"),
    ),
]


@in_every_mode(ROWS)
def test_windows(row, entry, shapes):
    assert_one_engine(row, entry, shapes)


@each(
    [
        case("gaps", lambda x: x.relu()[:, ::2].as_strided((3, 3), (1, 1)), "h,w"),
        case("offset", lambda x: x.relu()[2:].as_strided((3, 3), (1, 1), 1), "h,w"),
    ],
    ENTRY_POINTS,
)
def test_as_strided_that_depends_on_a_layout_runs_in_pytorch(row, entry):
    with compiled(row, entry) as model:
        assert aten.as_strided.default in [node.target for node in model.result.left_to_pytorch]
        for sizes in row.sweep(model.letters):
            model.assert_matches_eager(sizes)
