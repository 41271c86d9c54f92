import torch
from parameterized import parameterized

from torchtrt_dyn.capture.comparison import Verdict, compare

NAN, INF, LOWEST = torch.nan, torch.inf, torch.finfo().min


@parameterized.expand(
    [
        ("rounding", [1.00001, 0.00001], [1.0, 0.0], Verdict.AGREES),
        ("same_specials", [NAN, -INF, 1.0], [NAN, -INF, 1.0], Verdict.AGREES),
        ("empty", [], [], Verdict.AGREES),
        ("value", [1.0, 0.01], [1.0, 0.0], Verdict.DIFFERS),
        ("against_zeros", [1e-3], [0.0], Verdict.DIFFERS),
        ("nan", [NAN, 1.0], [1.0, 1.0], Verdict.DIFFERS),
        ("infinity", [1.0, 1.0], [INF, 1.0], Verdict.DIFFERS),
        ("beside_a_mask", [LOWEST, 5.0], [LOWEST, 1.0], Verdict.DIFFERS),
        ("integer", [10**9 + 1], [10**9], Verdict.DIFFERS),
        ("shape", [1.0], [1.0, 1.0], Verdict.DIFFERS),
        ("dtype", [1], [1.0], Verdict.DIFFERS),
        ("only_nan", [NAN], [NAN], Verdict.NOT_VERIFIED),
    ]
)
def test_verdict(_, actual, expected, verdict):
    assert compare(torch.tensor(actual), torch.tensor(expected), 1e-4).verdict == verdict


@parameterized.expand([(4, Verdict.AGREES), (30, Verdict.DIFFERS)])
def test_half_that_underflows_may_be_off_by_its_least_steps(steps, verdict):
    eager = torch.full((2, 8), 3 * 2**-24).half()
    engine = torch.full((2, 8), steps * 2**-24).half()
    assert compare(engine, eager, 1e-2, [eager], is_coarse=True).verdict == verdict
