"""Under torch.compile, finding a graph's writes to its inputs, which stock's tracing drops."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from ...graph.editing import erase_unused, insert_before
from ...graph.nodes import traced

aten = torch.ops.aten


def return_inputs(module: GraphModule) -> list[int]:
    """In Dynamo's graph, also return each input that it may write to. These are their places."""
    graph, output = module.graph, module.graph.output_node()
    through_data = _write_through_data_plainly(module)
    places, inputs = [], graph.find_nodes(op="placeholder")
    for place, node in enumerate(inputs):
        x = node.meta.get("example_value")
        if isinstance(x, torch.nn.Parameter):
            places += [place] * bool(through_data or x.is_inference() or x._version)
        elif isinstance(x, torch.Tensor):
            places.append(place)
    with graph.inserting_before(output):
        copies = [graph.call_method("clone", (inputs[place],)) for place in places]
    results: Any = output.args[0]
    output.args = ((*results, *copies),)
    module.recompile()
    return places


def _write_through_data_plainly(module: GraphModule) -> bool:
    """`x.data` is `x`, but for gradients. Tracing would take it for another tensor."""
    found = False
    for node in list(module.graph.nodes):
        name = getattr(node.target, "__name__", "")
        if name == "_get_data_attr":
            node.replace_all_uses_with(node.all_input_nodes[0])
            module.graph.erase_node(node)
        elif name == "set_" and len(node.args) == 2:  # `x.data = y`
            node.target = _assign
        else:
            continue
        found = True
    return found


def _assign(x: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    if (x.shape, x.dtype) != (value.shape, value.dtype):
        raise RuntimeError("an engine cannot give a tensor another shape or dtype through .data")
    return x.copy_(value)


def write_back(module: GraphModule, places: list[int]) -> list[int]:
    """In the traced graph, turn those outputs into copies. Returns the places that are written."""
    output: Any = module.graph.output_node()
    inputs, results = module.graph.find_nodes(op="placeholder"), list(output.args[0])
    own, written = len(results) - len(places), []
    output.args = (tuple(results[:own]),)
    for place, value in zip(places, results[own:], strict=True):
        if _original(value) is inputs[place]:
            erase_unused(value)
        else:
            insert_before(output, aten.copy_.default, inputs[place], value, value=traced(value))
            written.append(place)
    module.recompile()
    return written


def _original(node: Node) -> Node:
    return _original(node.all_input_nodes[0]) if node.target is aten.clone.default else node
