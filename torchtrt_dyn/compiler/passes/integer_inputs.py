"""Reading a size from its tensor, where `torch.compile` passes it as an input of its own.

TensorRT cannot know that the two are one. It would reserve memory for any pair of them, and fail
to build where such a pair is invalid.
"""

import torch
from torch.fx import GraphModule

from ...graph.editing import insert_before
from ...graph.nodes import expression_of, is_size, traced
from ...network.dtypes import TO_TENSORRT
from ...shapes.input_sizes import axes_of


def read_sizes_from_tensors(module: GraphModule) -> None:
    inputs = module.graph.find_nodes(op="placeholder")
    tensors = [n for n in inputs if n.users and getattr(traced(n), "dtype", None) in TO_TENSORRT]
    axes = {axis.expr: axis for axis in axes_of(reversed(tensors))}
    for node in filter(is_size, inputs):
        if node.users and (axis := axes.get(expression_of(traced(node)))):
            read = torch.ops.aten.sym_size.int, axis.node, axis.index
            node.replace_all_uses_with(insert_before(inputs[-1].next, *read, value=traced(node)))
    module.recompile()
