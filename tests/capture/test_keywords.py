"""An argument means the same by keyword, and a `dtype=` may be complex."""

import torch
import torch.nn.functional as F

from testbed.rows import assert_one_engine, case

from ..harness import each

C64 = torch.complex64


def z(x):
    return torch.complex(x, x.flip(0))


def length(x):
    return torch.tensor(x.shape[0])


def spaced(x, *ends, **options):
    return torch.view_as_real(torch.linspace(*ends, steps=x.shape[0], **options) * x[:, 0])


@each(
    case(name, fn, "t,3", tolerance=1e-4)
    for name, fn in {
        "swapped": lambda x: x[: torch.sub(other=torch.tensor(3), input=length(x)).item()] * 2,
        "alpha": lambda x: x * torch.add(length(x), other=2, alpha=3),
        "compared": lambda x: x * 2 if torch.gt(other=15, input=length(x)) else x * 3,
        "linspace": lambda x: torch.linspace(steps=x.shape[0], end=2, start=-1) * x[:, 0],
        "complex ends": lambda x: spaced(x, 1j, 2),
        "complex linspace": lambda x: spaced(x, 0, 2, dtype=C64),
        "sum": lambda x: torch.view_as_real(z(x).sum(0, dtype=C64)),
        "sum of reals": lambda x: torch.view_as_real(x.sum(0, dtype=C64)),
        "real sum": lambda x: z(x).sum(0, dtype=torch.float32),
        "mean": lambda x: torch.view_as_real(x.mean(1, dtype=C64)),
        "cumsum": lambda x: torch.view_as_real(z(x).cumsum(0, dtype=C64)),
        "real like": lambda x: torch.full_like(z(x), 2, dtype=torch.float32) + x,
        "complex like": lambda x: torch.view_as_real(torch.full_like(x, 2j, dtype=C64) * x),
        "zeros": lambda x: torch.view_as_real(x.new_zeros(x.shape, dtype=C64) + z(x)),
        "fft": lambda x: torch.fft.rfft(norm="ortho", dim=0, input=x).real,
        "pad": lambda x: F.pad(mode="circular", pad=(1, 2), input=x.T),
        "tensor_split": lambda x: torch.tensor_split(dim=0, sections=3, input=x)[1] * 2,
        "roll": lambda x: torch.roll(dims=0, shifts=x.shape[0] // 2, input=x),
        "narrow": lambda x: torch.narrow(length=3, start=x.shape[0] - 4, dim=0, input=x) * 2,
        "out": lambda x: torch.add(x, 1, out=torch.empty_like(x)),
    }.items()
)
def test_gives_eagers_answer(row):
    assert_one_engine(row, "inputs")
