"""Quotients of sizes, as code that splits an image into windows and joins them writes them."""

import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st

import torchtrt_dyn
from testbed.rows import Function, ranged
from torchtrt_dyn._compat import FloorDiv
from torchtrt_dyn.capture.shape_rules.cancelling import exact_quotient

B, H = sympy.symbols("b h", integer=True, positive=True)
small = st.integers(1, 4)
roundings = st.builds(lambda a, d, c, e: FloorDiv(FloorDiv(H + a, d) + c, e) + 1, *[small] * 4)


@given(roundings, roundings, small, small)
def test_a_quotient_is_the_true_one_or_is_not_given(top, bottom, m, n):
    assert exact_quotient(m * n * B * top, n * top) == m * B
    if (quotient := exact_quotient(m * B * top, n * bottom)) is not None:
        for h in range(1, 40):
            assert (quotient * n * bottom - m * B * top).subs({B: 3, H: h}) == 0


def test_two_roundings_cancel_against_one():
    assert exact_quotient(B * FloorDiv(FloorDiv(H, 2) + 3, 4), FloorDiv(H + 6, 8)) == B


def test_joined_windows_have_the_batch_of_the_input():
    def split_and_join(x):
        b, h, w = torch.max_pool2d(x, 1, 4).shape
        h, w = (n + (8 - n % 8) % 8 for n in (h, w))
        windows = x.new_ones(b * (h // 8) * (w // 8))
        return x.new_ones(windows.shape[0] // (h * w // 8 // 8))

    spec = ranged((1, 2, 4), (64, 96, 160), (64, 128, 160))
    graph = torchtrt_dyn.export(Function(split_and_join), [spec]).graph
    (x,), (result,) = graph.find_nodes(op="placeholder"), graph.output_node().all_input_nodes
    assert isinstance(length := result.meta["val"].shape[0], torch.SymInt)
    assert length.node.expr == x.meta["val"].shape[0].node.expr
