"""Tracing lets through much that eager refuses on an empty tensor, such as its largest element."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from .._compat import OpOverload, pytree, unset_fake_temporarily
from ..graph.nodes import tensors_of, traced


def eager_refuses_an_empty_operand(graph: Graph) -> bool:
    """Only the operators that get one are run, on zeros of the example's sizes."""
    with unset_fake_temporarily():
        return any(map(_raises, filter(_has_an_empty_operand, graph.nodes)))


def _has_an_empty_operand(node: Node) -> bool:
    shapes = (x.shape for source in node.all_input_nodes for x in tensors_of(source))
    is_empty = any(isinstance(n, int) and n == 0 for shape in shapes for n in shape)
    return is_empty and isinstance(node.target, OpOverload) and bool(tensors_of(node))


def _raises(node: Node) -> bool:
    operands = map_arg((node.args, node.kwargs), traced)
    sizes = (n for x in pytree.tree_leaves(operands) for n in getattr(x, "shape", [x]))
    if any(_example(n) is None for n in sizes if n is not None):
        return False  # A size from values has no example.
    args, kwargs = pytree.tree_map(_example, operands)
    try:
        node.target(*args, **kwargs)  # type: ignore[operator]
    except NotImplementedError:
        return False
    except (RuntimeError, IndexError):
        return True
    return False


def _example(value: Any) -> Any:
    """On the CPU, because an error inside a kernel ends all use of CUDA."""
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if isinstance(value, torch.Tensor):
        return torch.zeros(list(map(_example, value.shape)), dtype=value.dtype, device="cpu")
    is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
    return value.node.hint if is_symbolic else value
