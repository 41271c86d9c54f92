"""Making weights constants, where `torch.compile` passes them as inputs."""

from collections.abc import Mapping

import torch
from torch.fx import GraphModule


def freeze(module: GraphModule, weights: Mapping[int, torch.Tensor]) -> None:
    """`weights` are keyed by their places among the inputs."""
    inputs = module.graph.find_nodes(op="placeholder")
    for index, weight in weights.items():
        name = f"weight_{index}"
        module.register_parameter(name, torch.nn.Parameter(weight.detach(), requires_grad=False))
        with module.graph.inserting_after(inputs[-1]):
            constant = module.graph.get_attr(name)
        constant.meta = dict(inputs[index].meta)
        inputs[index].replace_all_uses_with(constant)
    for index in weights:
        module.graph.erase_node(inputs[index])
    module.recompile()
