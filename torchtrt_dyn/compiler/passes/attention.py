"""Attention that TensorRT's own layer does not take, dies on, or would mask otherwise."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from ..._compat import RELEASE
from ...dispatch.registry import REWRITTEN, decomposition
from ...graph.masks import has_a_key_in_every_row
from ...graph.nodes import arguments, expression_of, is_dynamic, traced
from ...shapes.ranges import can_be_zero
from .inlining import inline
from .loop_detection import may_loop

aten = torch.ops.aten
ATTENTION = aten.scaled_dot_product_attention.default
REWRITTEN[ATTENTION] = "scaled_dot_product_attention"


def fit_attention_to_its_layer(graph: Graph, is_beside_a_loop: bool = False) -> None:
    if not (nodes := graph.find_nodes(op="call_function", target=ATTENTION)):
        return
    varying = _varying(graph)
    fatal = set(nodes) if is_beside_a_loop or has_a_loop(graph) else _sharing_queries(nodes)
    for node in nodes:
        given = arguments(node)
        sources = [given[name] for name in ("query", "key", "value")]
        query, key, value = map(traced, sources)
        if given["dropout_p"] or (given["attn_mask"] is not None and given["is_causal"]):
            continue
        # Stock's converter crashes on an operand that is folded into a constant.
        fits = varying.issuperset(sources) and _fits(query, key, value, given["enable_gqa"])
        if node in fatal or not fits:
            result = inline(node, _attention, **given)
            node.replace_all_uses_with(result)
            varying.add(result)
            graph.erase_node(node)
        elif given["attn_mask"] is not None:
            if RELEASE < (2, 14) and traced(given["attn_mask"]).ndim < 4:  # Stock adds no axes.
                whole = inline(node, _with_four_axes, given["attn_mask"])
                node.replace_input_with(given["attn_mask"], whole)
            if has_a_key_in_every_row(given["attn_mask"]):
                continue
            users = list(node.users)
            result = inline(node.next, _zero_where_no_key, node, given["attn_mask"])
            varying.add(result)
            for user in users:
                user.replace_input_with(node, result)
        elif given["is_causal"] and expression_of(query.shape[2]) != expression_of(key.shape[2]):
            # Stock's mask would end at the last key. PyTorch's starts at the first.
            node.args = (*node.args[:3], inline(node, _causal_mask, *node.args[:2]))
            node.kwargs = {name: given[name] for name in ("scale", "enable_gqa")}


def has_a_loop(graph: Graph) -> bool:
    return any(map(may_loop, _varying(graph)))


def _fits(query: Tensor, key: Tensor, value: Tensor, is_grouped: bool) -> bool:
    q, k, v = (list(map(expression_of, x.shape)) for x in (query, key, value))
    if not (len(q) == len(k) == 4 and k == v) or is_dynamic([query.shape[1], key.shape[1]]):
        return False
    if can_be_zero(key.shape[2]):
        return False
    if RELEASE < (2, 14):
        return q == k and not is_grouped
    return (q[0], q[3]) == (k[0], k[3]) and (is_grouped or q[1] == k[1])


def _varying(graph: Graph) -> set[Node]:
    """The nodes that are not folded into constants."""
    found: set[Node] = set()
    for node in graph.nodes:
        if node.op == "placeholder" or not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _sharing_queries(attentions: list[Node]) -> set[Node]:
    """The builder merges equal computations, and then dies on two layers with one query."""
    numbers: dict[Node, int] = {}
    known: dict[object, int] = {}
    for node in attentions[0].graph.nodes if attentions[1:] else ():
        if node.target in (aten.clone.default, aten.alias.default):
            numbers[node] = numbers[node.all_input_nodes[0]]
        else:
            operands = repr(map_arg((node.args, node.kwargs), lambda n: f"%{numbers[n]}"))
            numbers[node] = known.setdefault((node.target, operands), len(known))
    queries = {node: numbers.get(node.all_input_nodes[0]) for node in attentions}
    counts = Counter(queries.values())
    return {node for node, query in queries.items() if counts[query] > 1}


def _causal_mask(query: Tensor, key: Tensor) -> Tensor:
    rows, columns = (torch.arange(x.shape[-2], device=x.device) for x in (query, key))
    return columns <= rows[:, None]


def _with_four_axes(mask: Tensor) -> Tensor:
    return mask[(None,) * (4 - mask.ndim)]


def _zero_where_no_key(result: Tensor, mask: Tensor) -> Tensor:
    """As in eager. What TensorRT's kernels give there is not documented."""
    is_seen = mask if mask.dtype == torch.bool else mask != -torch.inf
    return result.where(is_seen.any(-1, keepdim=True), 0)


@decomposition(ATTENTION)  # For `decompose_attention=True`.
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    """In the form that the builder fuses into one kernel, where the operands are half."""
    if dropout_p:
        return NotImplemented
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scale = 1 / torch.sym_sqrt(torch.sym_float(query.shape[-1])) if scale is None else scale
    # In half, a mask of the least finite value would overflow.
    scores = (query * scale @ key.mT).to(torch.promote_types(query.dtype, torch.float32))
    mask = _causal_mask(query, key) if is_causal else attn_mask
    if mask is not None:
        scores = scores.where(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
    result = scores.softmax(-1).to(value.dtype) @ value
    return result if attn_mask is None else _zero_where_no_key(result, attn_mask)


def keep_attention_out_of_its_layer(graph: Graph) -> None:
    """For a graph that is to share its engine with one that has a loop."""
    fit_attention_to_its_layer(graph, is_beside_a_loop=True)
