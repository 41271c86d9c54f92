"""A model that only passes its inputs on becomes an engine that copies them."""

import torch
from torch.fx import Graph

from ...graph.editing import insert_before
from ...graph.nodes import tensors_of, traced


def copy_inputs_that_are_all_of_the_outputs(graph: Graph) -> None:
    output = graph.output_node()
    if all(node.op == "placeholder" and tensors_of(node) for node in output.all_input_nodes):
        for node in output.all_input_nodes:
            copy = insert_before(output, torch.ops.aten.clone.default, node, value=traced(node))
            output.replace_input_with(node, copy)
