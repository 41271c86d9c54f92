"""Which nodes become a loop or a conditional in an engine. The builder dies on some beside them."""

from typing import Any

import torch
from torch.fx import Node

from ..._compat import HigherOrderOperator
from ...graph.nodes import arguments, tensors_of, traced
from ...network.ordering import MAX_TOP_K
from ...operators.loops import MOST_UNROLLED
from ...shapes.intervals import INT64, traced_interval

# By name, because a library's operators exist only once it is imported.
_ALWAYS = """
lstm gru rnn_tanh rnn_relu cumprod logcumsumexp cummax cummin scatter_add scatter_reduce index_add
index_reduce _embedding_bag _embedding_bag_forward_only bincount nms batched_nms padded_nms
grouped_mm
"""
_SORTING = "sort topk kthvalue median _unique2 unique_dim"
_ELIMINATING = "linalg_inv_ex _linalg_solve_ex _linalg_det _linalg_slogdet"


def may_loop(node: Node) -> bool:
    if isinstance(node.target, HigherOrderOperator):
        return True
    name = getattr(getattr(node.target, "overloadpacket", None), "__name__", None)
    if name in ("index_put", "_unsafe_index_put", "scatter"):
        return any(arguments(node).get(option) for option in ("accumulate", "reduce"))
    if name in _SORTING.split():
        return _most(_sorted_length(node, name)) > MAX_TOP_K
    if name in _ELIMINATING.split():
        n = traced(node.args[0]).shape[-1]
        return isinstance(n, torch.SymInt) or n > MOST_UNROLLED
    return name in _ALWAYS.split()


def _sorted_length(node: Node, name: str) -> Any:
    given = arguments(node)
    (x,) = tensors_of(given["input"])
    if name in ("topk", "kthvalue"):
        return traced(given["k"])
    return x.shape[given["dim"]] if "dim" in given and x.ndim else x.numel()


def _most(size: Any) -> int:
    return size if isinstance(size, int) else traced_interval(size, INT64).upper
