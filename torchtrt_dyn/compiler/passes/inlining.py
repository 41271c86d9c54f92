"""Putting plain PyTorch into a graph that is already traced."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Graph, Node

from ..._compat import enable_python_dispatcher, fake_mode_of, make_fx, pytree, torch_tensorrt
from ...graph.nodes import traced


def inline(anchor: Node, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Insert the operators of `function` before `anchor`. Its arguments and results are nodes."""
    leaves, spec = pytree.tree_flatten((args, kwargs))
    inputs = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Node)))
    shapes = []

    def flat(*values: Any) -> list[Any]:
        given = dict(zip(inputs, values, strict=True))
        args, kwargs = spec.unflatten([given[x] if isinstance(x, Node) else x for x in leaves])
        results, shape = pytree.tree_flatten(function(*args, **kwargs))
        shapes.append(shape)
        return results

    # Without Python's dispatcher, C++ kernels infer the shapes, and fix the sizes.
    with fake_mode_of(anchor.graph.owning_module), enable_python_dispatcher():
        table = torch_tensorrt.dynamo.lowering.get_decompositions()
        module = make_fx(flat, table)(*map(traced, inputs))
    module.graph.eliminate_dead_code()
    return shapes[0].unflatten(copy_before(anchor, module.graph, inputs))


def copy_before(anchor: Node, graph: Graph, inputs: Sequence[Any]) -> Any:
    """Returns what stands for the outputs of `graph`."""
    copies = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
    last = anchor.prev
    with anchor.graph.inserting_before(anchor):
        results = anchor.graph.graph_copy(graph, copies)
    while (last := last.next) is not anchor:
        last.meta["stack_trace"] = last.meta.get("stack_trace") or anchor.meta.get("stack_trace")
    return results
