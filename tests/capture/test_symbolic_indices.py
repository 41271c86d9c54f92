import operator

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from testbed.rows import assert_one_engine, case
from torchtrt_dyn.capture.symbolic_indices import _getitem

from ..chains import assigned

aten = torch.ops.aten


def middle(x, axis):
    return x.shape[axis] // 2


def incremented(x):
    x = x.clone()
    x[:, middle(x, 1)] += 1
    return x


ROWS = [
    case("column", lambda x: x[:, middle(x, 1)], "b,t", uses=aten.select.int),
    case("around an ellipsis", lambda x: x[middle(x, 0), ..., None, -middle(x, 2), 1:], "d,c,h,w"),
    case("beside a tensor", lambda x, y: x[None, (y > 0).long(), :, middle(x, 2)], "c,h,w", "n"),
    case("assigned", lambda x: assigned(x, (slice(1, None), middle(x, 1)), 3), "h,w"),
    case("assigned a tensor", lambda x: assigned(x, (..., x.shape[1] - 1), x[:, 0]), "h,w"),
    case("incremented", incremented, "h,w"),
]


@pytest.mark.parametrize("entry", ["inputs", "compile"])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_one_engine_for_every_index(row, entry):
    assert_one_engine(row, entry)


@pytest.mark.parametrize(
    "index",
    [
        lambda n: (torch.eye(4, dtype=torch.bool), n),
        lambda n: (..., n, torch.eye(4, dtype=torch.bool)),
        lambda n: ([[True] * 4] * 4, n),
        lambda n: ([[0, 1], [2, 3]], n, [1, 0]),
        lambda n: (True, n, None, 1, n),
        lambda n: (n, n, n, n),
    ],
)
def test_axes_are_counted_as_pytorch_counts_them(index):
    x = torch.arange(4**4).reshape(4, 4, 4, 4)
    trace = make_fx(lambda x, y: _getitem(x, index(y.shape[0])), tracing_mode="symbolic")
    graph = trace(x, torch.empty(2))
    assert torch.equal(graph(x, torch.empty(3)), x[index(3)])


def test_other_backends_get_the_graph_that_dynamo_made():
    targets = []

    def backend(graph, inputs):
        targets.extend(node.target for node in graph.graph.nodes)
        return graph

    torch.compiler.reset()
    torch.compile(ROWS[0].fn, backend=backend, dynamic=True)(torch.ones(3, 8))
    assert operator.getitem in targets
