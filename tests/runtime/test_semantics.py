"""The CPU evaluation against TensorRT's own arithmetic, and its strictness."""

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from torchtrt_dyn import CLAMP, FILL, REFLECT, STRICT, WRAP
from torchtrt_dyn._compat import trt
from torchtrt_dyn.errors import EngineError, NotVerifiedError

from ..bare import Bare

Op = trt.ElementWiseOperation


@settings(max_examples=400)
@given(
    mode=st.sampled_from([WRAP, CLAMP, REFLECT, FILL]),
    length=st.integers(1, 6),
    start=st.integers(-15, 15),
    size=st.integers(1, 8),
    stride=st.integers(-3, 3),
)
def test_slice_reads_what_tensorrt_reads(mode, length, start, size, stride):
    net = Bare()
    data = net.integers(list(range(10, 10 + length)))
    # FILL is left at its default of zero: TensorRT fills a shape tensor with nothing else.
    window = net.add("slice", data, (start,), (size,), (stride,), mode=mode)
    assert net.computed_by_tensorrt(window) == net.evaluated(window).tolist()


@settings(max_examples=300)
@given(
    op=st.sampled_from([Op.SUM, Op.SUB, Op.PROD, Op.DIV, Op.FLOOR_DIV, Op.MIN, Op.MAX]),
    a=st.integers(-50, 50),
    b=st.integers(-9, 9),
)
def test_integers_are_tensorrts(op, a, b):
    assume(b or op not in (Op.DIV, Op.FLOOR_DIV))
    net = Bare()
    result = net.add("elementwise", net.integers([a]), net.integers([b]), op)
    assert net.computed_by_tensorrt(result) == net.evaluated(result).tolist()


def first_four(mode):
    net = Bare()
    return net, net.add("slice", net.input((0,), (8,)), (0,), (4,), (1,), mode=mode)


def test_strict_slice_refuses_to_read_outside():
    net, window = first_four(STRICT)
    with pytest.raises(EngineError, match="index 3 is outside axis 0 of length 3"):
        net.evaluated(window, torch.zeros(3))


def test_only_fill_reads_from_an_empty_axis():
    net, window = first_four(FILL)
    assert net.evaluated(window, torch.ones(0)).tolist() == [0, 0, 0, 0]
    net, window = first_four(WRAP)
    with pytest.raises(EngineError, match="axis 0 is empty"):
        net.evaluated(window, torch.ones(0))


def test_inputs_must_fit_the_profile_and_the_dtype():
    net, window = first_four(WRAP)
    with pytest.raises(EngineError, match=r"\(9,\), outside the profile"):
        net.evaluated(window, torch.zeros(9))
    with pytest.raises(EngineError, match=r"must be torch\.float32, not torch\.float16"):
        net.evaluated(window, torch.zeros(4).half())


def test_assertion_raises_its_message():
    net = Bare()
    x = net.input((1,), (8,))
    is_long = net.add("elementwise", net.add("shape", x), net.integers([3]), Op.GREATER)
    net.ctx.net.add_assertion(is_long, "too short")
    assert net.evaluated(x, torch.ones(4)).tolist() == [1, 1, 1, 1]
    with pytest.raises(EngineError, match="too short"):
        net.evaluated(x, torch.ones(3))


def test_missing_layer_is_not_verified():
    net = Bare()
    result = net.add("lrn", net.input((1, 4, 2, 2), (1, 4, 2, 2)), 3, 1.0, 1.0, 1.0)
    with pytest.raises(NotVerifiedError, match="lacks the layer LRN"):
        net.evaluated(result, torch.ones(1, 4, 2, 2))
