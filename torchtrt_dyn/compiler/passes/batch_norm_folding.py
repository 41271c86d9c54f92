"""A batch norm goes into the weights of the convolution before it. TensorRT fuses only some."""

from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, Node

from ...graph.constants import add_constant, computing_for_real, value_of
from ...graph.editing import erase_unused
from ...graph.nodes import arguments, is_pointwise, traced, uses_only_first_result

aten = torch.ops.aten
_NORM = aten._native_batch_norm_legit_no_training.default


def fold_batch_norms(graph: Graph) -> None:
    for norm in graph.find_nodes(op="call_function", target=_NORM):
        source: Any = norm.args[0]
        if _can_fold(source, norm) and not (_ends_in_a_mean(norm) or _leads_a_fusion(source, norm)):
            folded = _folded(*value_of((*source.args[1:3], *norm.args[1:])))
            for index, value in enumerate(folded or (), start=1):
                source.update_arg(index, add_constant(source, value))
            for item in list(norm.users) if folded else ():
                item.replace_all_uses_with(source)
                erase_unused(item)
    for node in graph.find_nodes(op="get_attr"):
        if not node.users:
            graph.erase_node(node)


def _can_fold(source: Node, norm: Node) -> bool:
    if source.target is not aten.convolution.default or len(source.users) > 1:
        return False
    weights = [*source.all_input_nodes[1:], *norm.all_input_nodes[1:]]
    is_fixed = all(n.op == "get_attr" and traced(n) is not None for n in weights)
    return is_fixed and uses_only_first_result(norm) and not arguments(source)["transposed"]


def _ends_in_a_mean(node: Node) -> bool:
    """There the norm shares the mean's kernel, and with no norm a transposition needs its own."""
    while len(node.users) == 1:
        (node,) = node.users
        if node.target is not getitem and not is_pointwise(node):
            return node.target is aten.mean.dim
    return False


def _leads_a_fusion(convolution: Node, norm: Node) -> bool:
    """With a bias, a convolution takes in neither a further norm nor, if it has groups, a sum."""
    after = [user for item in norm.users for user in item.users]
    if arguments(convolution)["groups"] > 1 and any(n.target is aten.add.Tensor for n in after):
        return True
    after += [user for node in after if node.target is aten.relu.default for user in node.users]
    return any(node.target is _NORM for node in after)


@computing_for_real()
def _folded(
    weight: Any, bias: Any, gain: Any, shift: Any, mean: Any, variance: Any, _: float, eps: float
) -> tuple[torch.Tensor, torch.Tensor] | None:
    """None where half cannot hold the result."""
    scale = (1 if gain is None else gain) / (variance.float() + eps).sqrt()
    bias = ((0 if bias is None else bias) - mean.float()) * scale + (0 if shift is None else shift)
    scaled = weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
    limits, largest = torch.finfo(weight.dtype), scaled.abs().max()
    if max(largest, bias.abs().max()) > limits.max or 0 < largest < limits.tiny:
        return None
    return scaled.to(weight.dtype), bias.to(weight.dtype)
