import torch
import torch.nn.functional as F

from testbed.rows import assert_one_engine, case
from torchtrt_dyn._compat import MOVES_INT8_AND_FP8

from ..harness import each

DTYPES = ["half", "bfloat16", "int", "long", "bool", "uint8"]
DTYPES += ["int8", "float8_e4m3fn"] if MOVES_INT8_AND_FP8 else []


def sliced(x):
    return x[1:, ::2].split([1, 3], 2)[1][0], x.diagonal().unbind(0)[2]


def assigned(x):
    return x.slice_scatter(x[:3], 0, 1, 6, 2).select_scatter(x[:, 0], 1, -1)


def windowed(x):
    return x.unfold(1, 3, 2).permute(3, 0, 1, 2).flatten(1), x.as_strided((3, 3), (2, 1))


def joined(x):
    return torch.cat([x, F.pad(x, (0, 0, 1, 0))], 1).unsqueeze(0)


@each(
    [
        case(f"{fn.__name__}_{dtype}", fn, f"h,w,4:{dtype}")
        for fn in (sliced, assigned, windowed, joined)
        for dtype in DTYPES
    ]
)
def test_every_dtype_is_moved_exactly(row):
    assert_one_engine(row)
