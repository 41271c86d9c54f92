"""The size algebra against Python's integers."""

import operator

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from parameterized import parameterized

from torchtrt_dyn import Dim, always_equal, maximum, minimum
from torchtrt_dyn.network.shape_tensors import ShapeTensors
from torchtrt_dyn.shapes.dim import bounds, unknown
from torchtrt_dyn.shapes.intervals import Interval

from ..bare import Bare

ON_SIZES = {min: minimum, max: maximum}
BINARY = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max]

formulas = st.recursive(
    st.sampled_from("abc") | st.integers(-9, 9),
    lambda inner: (
        st.tuples(st.sampled_from(BINARY), inner, inner) | st.tuples(st.just(operator.neg), inner)
    ),
    max_leaves=8,
)


@st.composite
def variables(draw):
    """For each name, a value and a range that holds it."""
    slack = st.integers(0, 12) | st.just(2**62)
    values = {name: draw(st.integers(-12, 12)) for name in "abc"}
    return {k: (n, Interval(n - draw(slack), n + draw(slack))) for k, n in values.items()}


def evaluate(formula, values, functions):
    if isinstance(formula, tuple):
        function, *operands = formula
        return functions.get(function, function)(
            *(evaluate(x, values, functions) for x in operands)
        )
    return values.get(formula, formula)


def in_python(formula, known):
    try:
        return evaluate(formula, {name: value for name, (value, _) in known.items()}, {})
    except ZeroDivisionError:
        assume(False)


def in_network(net, formula, known):
    sizes = ShapeTensors(net)
    dims = {k: sizes.value(net.integers([n]), k, within) for k, (n, within) in known.items()}
    return sizes.vector([evaluate(formula, dims, ON_SIZES)])


@settings(max_examples=600)
@given(formulas, variables())
def test_layers_compute_what_python_does(formula, known):
    expected, net = in_python(formula, known), Bare()
    tensor = in_network(net, formula, known)
    assert net.computed_by_tensorrt(tensor) == [expected]
    assert net.evaluated(tensor).tolist() == [expected]


@settings(max_examples=1000)
@given(formulas, variables())
def test_bounds_hold_the_value(formula, known):
    expected = in_python(formula, known)
    dims = {name: unknown(name, within) for name, (_, within) in known.items()}
    lower, upper = bounds(evaluate(formula, dims, ON_SIZES))
    assert lower <= expected <= upper


N = unknown("n", Interval(1, 10))


def test_known_values_fold_to_python_integers():
    folded = [N + (64 - N), N * 0, 4 * N % 2, N // N, minimum(N, 1), maximum(N, 10)]
    assert [(type(size), size) for size in folded] == [(int, n) for n in (64, 0, 0, 1, 1, 10)]


def test_ranges_drop_only_a_clamp_that_cannot_fire():
    assert always_equal(maximum(N - 1, 0), N - 1)
    assert isinstance(maximum(N - 2, 0), Dim)
    assert not always_equal(maximum(N - 2, 0), N - 2)


@parameterized.expand(
    [
        ("truth", bool),
        ("equal", lambda n: n == 1),
        ("less", lambda n: n < 1),
        ("builtin_max", lambda n: max(1, n)),
        ("range", range),
    ]
)
def test_python_cannot_branch_on_a_dim(_, use):
    with pytest.raises(TypeError, match=r"n \+ 1 is known only at run time"):
        use(N + 1)


def test_a_float_is_not_a_size():
    with pytest.raises(TypeError):
        N * 0.5


def test_equal_expressions_are_emitted_once():
    net = Bare()
    sizes = ShapeTensors(net)
    x = net.input((1, 1), (9, 9))
    h, w = (sizes.axis(x, axis, name, Interval(1, 9)) for axis, name in enumerate("hw"))
    first = sizes.vector([2, 3, -w % 4, h * w])
    layers = net.ctx.net.num_layers
    assert sizes.vector([2, 3, (0 - w) % 4, w * h]) is first
    assert net.ctx.net.num_layers == layers
    assert net.evaluated(first, torch.zeros(5, 7)).tolist() == [2, 3, 1, 35]
