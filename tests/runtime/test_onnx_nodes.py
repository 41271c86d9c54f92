"""The CPU evaluation against ONNX's own expected values, through NVIDIA's parser."""

import re
import warnings
from functools import cache

import numpy as np
import pytest
import torch
from onnx.backend.test.case.node import collect_testcases
from packaging.version import Version

from benchmarks.onnx_route import parse
from torchtrt_dyn._compat import trt
from torchtrt_dyn.errors import NotVerifiedError
from torchtrt_dyn.network.dtypes import TO_TORCH
from torchtrt_dyn.runtime.cpu.network import Network

NO_ANSWER = "the parser or the evaluation declines"


@cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in collect_testcases(None)}


def outcome(case):
    """None if the evaluation agrees, and else why not."""
    inputs, expected = case.data_sets[0]
    if not all(
        isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub"
        for x in (*inputs, *expected)
    ):
        return NO_ANSWER
    try:
        parsed = parse(case.model.SerializeToString())
    except RuntimeError:
        return NO_ANSWER
    net, given = (
        parsed.network,
        dict(zip((x.name for x in case.model.graph.input), inputs, strict=False)),
    )
    try:
        network = Network(net, {})
        actual = network.evaluate(
            [torch.tensor(given[x.name]).to(TO_TORCH[x.dtype]) for x in network.inputs]
        )
    except NotVerifiedError:
        return NO_ANSWER
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    for got, want in zip(actual, expected, strict=True):
        tolerance = 1e-2 if want.dtype == np.float16 else 1e-3
        if got.shape != want.shape:
            return f"the shape is {got.shape}, not {want.shape}"
        if not np.allclose(got.double().numpy(), want, tolerance, tolerance / 10, equal_nan=True):
            return "the values differ"
    return None


# What the parser makes of these is not what ONNX defines.
PARSERS_FAULTS = {
    "triu($|_(neg|out|pos|square|one_row))(?!.*zero)": "Trilu's default is taken to be lower",
    "(gru|lstm|simple_rnn)_batchwise": "layout is ignored",
    "spacetodepth_crd(?!.*expanded)": "mode is ignored",
    "mvn_epsilon$": "epsilon is ignored",
    "attention_(local|bidirectional)_window$": "the window is ignored",
    "attention_4d.*causal_nonpad_(decode(_fp16)?|(continued|batch)_prefill|negative.*empty)$": (
        "the causal mask starts at the first key, whatever the unpadded length is"
    ),
    "globallppool_(1d_p3|3d)$": "no absolute value is taken",
    "hammingwindow(_symmetric|_alpha_beta)?$": "the coefficients are always 25 / 46 and 21 / 46",
    "logsoftmax_(tied_maxima|large_finite_gap)$": "it takes the logarithm of a softmax",
    "loop11$": "an input of the loop's body becomes an input of the network",
}
if Version(trt.__version__) < Version("1.5"):
    PARSERS_FAULTS["gridsample($|_(bilinear|bicubic|aligncorners))"] = (
        "linear and cubic become nearest"
    )


# Randomness, rows with no key and zero points.
UNDOCUMENTED = "bernoulli|attention.*fullymasked|quantizelinear($|_axis|_blocked_asymmetric)"


def fault_of(name):
    return next(
        (why for pattern, why in PARSERS_FAULTS.items() if re.match(f"test_{pattern}", name)), None
    )


def test_the_evaluation_gives_onnxs_values():
    names = [n for n in cases() if not (fault_of(n) or re.match(f"test_({UNDOCUMENTED})", n))]
    outcomes = {name: outcome(cases()[name]) for name in names}
    assert {name: why for name, why in outcomes.items() if why not in (None, NO_ANSWER)} == {}
    assert list(outcomes.values()).count(None) > 500


@pytest.mark.parametrize("pattern", PARSERS_FAULTS)
@pytest.mark.xfail(reason="the parser's own doing", raises=AssertionError)
def test_what_the_parser_gets_wrong(pattern):
    outcomes = {
        outcome(case) for name, case in cases().items() if re.match(f"test_{pattern}", name)
    }
    if outcomes <= {NO_ANSWER}:
        pytest.skip("this release of ONNX or of the parser has no such case")
    assert None in outcomes
