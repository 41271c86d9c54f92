"""`enable_autocast`: a float32 model's products run in half, and its outputs stay float32.

Stock casts every argument of every operator, sizes and token ids too. This follows
`torch.autocast`: sums, norms and exponentials stay in float32.
"""

import re
from math import prod
from operator import getitem
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..._compat import ConverterRegistry, fake_mode_of
from ...graph.editing import erase_unused
from ...graph.families import CONVOLUTIONS, MATMULS, MOVES, name_of
from ...graph.nodes import arguments, tensors_of, traced
from ...shapes.ranges import is_known_above
from .inlining import inline

# A key of a node's `custom` notes, which pass to the nodes that it is decomposed into.
STAYS_FLOAT32 = "torchtrt_dyn_stays_float32"

_ATTENTION = "scaled_dot_product_attention"
_NORM = "_native_batch_norm_legit_no_training"

# These go on in half where their operands are half, which saves casts and memory.
_FOLLOWERS = {*MOVES, "cat", "split", "split_with_sizes", "unbind", "add", "sub", _NORM}
_FOLLOWERS |= {"relu", "leaky_relu", "hardtanh", "gelu", "sigmoid", "tanh"}
_FOLLOWERS |= {f"max_pool{rank}d{kind}" for rank in (1, 2, 3) for kind in ("", "_with_indices")}


def low_precision(settings: Any) -> torch.dtype:
    dtype = settings.autocast_low_precision_type or torch.float16
    return dtype if isinstance(dtype, torch.dtype) else dtype.to(torch.dtype)


def is_excluded(node: Node, settings: Any) -> bool:
    """By the settings that name modules and operators."""
    paths = (path for path, _ in (node.meta.get("nn_module_stack") or {}).values())
    modules = [re.sub(r"^L\['self'\]\.?", "", path) for path in paths]  # As Dynamo spells them.
    operators = node.target, ConverterRegistry.qualified_name_or_str(node.target)
    return any(operator in settings.autocast_excluded_ops for operator in operators) or any(
        re.match(pattern, module)
        for pattern in settings.autocast_excluded_nodes
        for module in modules
    )


def cast_matmuls_down(graph: Graph, settings: Any) -> None:
    dtype = low_precision(settings)
    halves: dict[Node, Node] = {}  # For each cast back to float32, what it casts.
    for node in list(graph.nodes):
        if node.target is getitem:
            source: Any = node.args[0]
            if _dtypes(node) != [torch.float32] or not isinstance(traced(source), tuple | list):
                continue
            node.meta["val"] = traced(source)[node.args[1]]
        elif _dtypes(node)[:1] == [torch.float32] and _goes_down(node, halves, settings):
            for operand in _operands(node):
                half = halves.get(operand) or inline(
                    node, _cast, operand, dtype, _is_mask(operand, node)
                )
                node.replace_input_with(operand, half)
            _note_dtype(node, dtype)
        else:
            continue
        if isinstance(traced(node), Tensor) and traced(node).dtype == dtype:
            users = list(filter(lambda user: name_of(user) != "sym_size", node.users))
            halves[wide := inline(node.next, Tensor.float, node)] = node
            for user in users:
                user.replace_input_with(node, wide)
    for wide in halves:
        for user in [user for user in wide.users if name_of(user) == "_assert_tensor_metadata"]:
            graph.erase_node(user)
        erase_unused(wide)


def _dtypes(node: Node) -> list[torch.dtype]:
    return [x.dtype for x in tensors_of(node)]


def _operands(node: Node) -> list[Node]:
    """A batch norm keeps its statistics in float32."""
    sources = node.all_input_nodes[: 1 if name_of(node) == _NORM else None]
    return [source for source in sources if _dtypes(source) == [torch.float32]]


def _goes_down(node: Node, halves: dict[Node, Node], settings: Any) -> bool:
    name = name_of(node)
    if name in (*MATMULS, _ATTENTION):
        # An outer product gains nothing, and is how tables of positions are made.
        depth, deepest = _depth(node), settings.autocast_max_depth_of_reduction
        is_wanted = is_known_above(depth, 1) and not (deepest and is_known_above(depth, deepest))
    else:
        sources = [halves.get(operand) for operand in _operands(node)]
        is_gate = name == "mul" and any(x and name_of(x) == "sigmoid" for x in sources)
        has_number = name in ("add", "sub") and not isinstance(traced(node.args[1]), Tensor)
        is_wanted = (
            (name in _FOLLOWERS or is_gate) and not has_number and bool(sources) and all(sources)
        )
    is_noted = node.meta.get("custom", {}).get(STAYS_FLOAT32)
    return is_wanted and not (is_noted or is_excluded(node, settings))


def _depth(product: Node) -> Any:
    """How many terms each of its sums has."""
    if name_of(product) in CONVOLUTIONS:
        return prod(traced(product.args[1]).shape[1:])
    return traced(product.args[name_of(product) in ("addmm", "baddbmm")]).shape[-1]


def _is_mask(operand: Node, user: Node) -> bool:
    return name_of(user) == _ATTENTION and operand is arguments(user)["attn_mask"]


def _cast(x: Tensor, dtype: torch.dtype, is_mask: bool) -> Tensor:
    """A mask of float32's least value must stay finite, also with a score added to it."""
    if is_mask:
        x = x.clamp(min=torch.finfo(dtype).min / 2).where(x != -torch.inf, x)
    return x.to(dtype)


def _note_dtype(node: Node, dtype: torch.dtype) -> None:
    values = tensors_of(node)
    count = 1 if name_of(node) == _NORM else len(values)
    with fake_mode_of(node.graph.owning_module):
        values[:count] = [x.to(dtype) if x.is_floating_point() else x for x in values[:count]]
    node.meta["val"] = values[0] if isinstance(traced(node), Tensor) else values
    node.meta.pop("tensor_meta", None)
