import torch

import torchtrt_dyn
from testbed.rows import Function, ranged


def test_a_length_stays_a_short_formula_through_many_slices():
    def trimmed(x):
        for _ in range(4):
            x = x[1:][:-1]
        return x

    program = torchtrt_dyn.export(Function(trimmed), [ranged((1, 12, 20))])
    (result,) = program.graph.output_node().args[0]
    length = result.meta["val"].shape[0].node.expr
    (n,) = length.free_symbols
    assert length.count(n) == 1
    assert [length.subs(n, i) for i in range(1, 21)] == [
        len(trimmed(torch.ones(i))) for i in range(1, 21)
    ]
