"""A batch norm goes into the weights of the convolution before it. TensorRT fuses only some."""

from operator import attrgetter, getitem
from typing import Any

import torch
from torch.fx import Graph, Node

from .._compat import unset_fake_temporarily
from ..graph.editing import erase_unused
from ..graph.nodes import arguments, is_pointwise, result_dtype, traced, uses_only_first_result

aten = torch.ops.aten
_NORM = aten._native_batch_norm_legit_no_training.default


def fold_batch_norms(graph: Graph) -> None:
    for norm in graph.find_nodes(op="call_function", target=_NORM):
        source: Any = norm.args[0]
        if _can_fold(source, norm) and not _ends_in_a_mean(norm):
            weight, bias = _folded(*map(_value, (*source.args[1:3], *norm.args[1:])))
            source.update_arg(1, _constant(source, "weight", weight, like=source.args[1]))
            source.update_arg(2, _constant(source, "bias", bias, like=norm.args[3]))
            for item in list(norm.users):
                item.replace_all_uses_with(source)
                erase_unused(item)
    for node in graph.find_nodes(op="get_attr"):
        if not node.users:
            graph.erase_node(node)


def _can_fold(source: Node, norm: Node) -> bool:
    if source.target is not aten.convolution.default or len(source.users) > 1:
        return False
    weights = [*source.all_input_nodes[1:], *norm.all_input_nodes[1:]]
    dtype = result_dtype(source)
    is_fixed = all(n.op == "get_attr" and getattr(traced(n), "dtype", 0) == dtype for n in weights)
    return is_fixed and uses_only_first_result(norm) and not arguments(source)["transposed"]


def _ends_in_a_mean(node: Node) -> bool:
    """There the norm shares the mean's kernel, and with no norm a transposition needs its own."""
    while len(node.users) == 1:
        (node,) = node.users
        if node.target is not getitem and not is_pointwise(node):
            return node.target is aten.mean.dim
    return False


def _value(argument: Any) -> Any:
    is_node = isinstance(argument, Node)
    return attrgetter(argument.target)(argument.graph.owning_module) if is_node else argument


@unset_fake_temporarily()
@torch.no_grad()
def _folded(
    weight: Any, bias: Any, gain: Any, shift: Any, mean: Any, variance: Any, _: float, eps: float
) -> tuple[torch.Tensor, torch.Tensor]:
    scale = (1 if gain is None else gain) / (variance.float() + eps).sqrt()
    bias = ((0 if bias is None else bias) - mean.float()) * scale + (0 if shift is None else shift)
    scaled = weight * scale.reshape(-1, *[1] * (weight.ndim - 1))
    return scaled.to(weight.dtype), bias.to(weight.dtype)


def _constant(user: Node, role: str, value: torch.Tensor, like: Any) -> Node:
    # Torch-TensorRT frees what has this prefix once it is in an engine.
    name = f"_frozen_param_{user.name}_{role}"
    with unset_fake_temporarily():
        setattr(user.graph.owning_module, name, torch.nn.Parameter(value, requires_grad=False))
    with user.graph.inserting_before(user):
        node = user.graph.get_attr(name)
    node.meta = dict(like.meta)
    return node
