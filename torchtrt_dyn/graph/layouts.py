"""Where `as_strided` can be converted: it reads memory, and a TensorRT tensor has no layout."""

from math import prod
from typing import Any

import torch
from torch.fx import Graph, Node

from .._compat import enable_python_dispatcher, statically_known_true
from .editing import insert_before
from .nodes import traced

aten = torch.ops.aten

_AS_STRIDED = aten.as_strided.default, torch.as_strided, "as_strided"


def memory_order(x: torch.Tensor) -> list[int] | None:
    """The axes from the outermost in memory to the innermost, or None if `x` has gaps."""
    order = [axis for axis, n in enumerate(x.shape) if statically_known_true(n == 1)]
    step = 1
    while rest := [axis for axis in range(x.ndim) if axis not in order]:
        inner = [axis for axis in rest if statically_known_true(x.stride(axis) == step)]
        if not inner:
            return None
        order.insert(0, inner[0])
        step *= x.shape[inner[0]]
    return order


def depends_on_layout(node: Node) -> bool:
    """Whether `node` reads memory that its input does not own, or is a view on the way there."""
    is_strided = node.target is aten.as_strided.default
    if is_strided and _order_of_own_memory(node, traced(node.args[0])) is None:
        return True
    is_view = getattr(node.target, "is_view", False)
    return is_view and any(map(depends_on_layout, node.users))


def _order_of_own_memory(node: Node, x: torch.Tensor) -> list[int] | None:
    """None if it reads any other. An offset counts from the storage's start, not from `x`'s."""
    has_offset = (*node.args[3:], node.kwargs.get("storage_offset"))[0] is not None
    is_shifted = has_offset and not statically_known_true(x.storage_offset() == 0)
    return None if is_shifted else memory_order(x)


def read_memory_in_order(graph: Graph) -> None:
    """Give each `as_strided` a flat operand. Decomposing changes the strides that it counts on."""
    for node in graph.nodes:
        if node.target not in _AS_STRIDED or not (sources := node.all_input_nodes):
            continue
        source, key = sources[0], "val" if "val" in sources[0].meta else "example_value"
        x = source.meta[key]
        if x.ndim > 1 and (order := _order_of_own_memory(node, x)) is not None:
            with x.fake_mode, enable_python_dispatcher(), x.fake_mode.shape_env.suppress_guards():
                values = x.permute(order), x.as_strided([x.numel()], [1])
            moved = insert_before(node, aten.permute.default, source, order, value=values[0])
            flat = insert_before(node, aten.view.default, moved, [-1], value=values[1])
            node.replace_input_with(source, flat)


def keep_the_strides_of_eager(graph: Graph) -> None:
    """For Dynamo's graph, whose own calls of `stride` would see those after decomposing."""
    if not any(node.target in _AS_STRIDED for node in graph.nodes):
        return
    for node in graph.find_nodes(op="call_method"):
        x = node.all_input_nodes[0].meta["example_value"] if node.target == "stride" else None
        if x is not None and (order := memory_order(x)) is not None:
            with graph.inserting_before(node):
                strides = graph.call_function(_strides, (order, *node.args), node.kwargs)
            node.replace_all_uses_with(strides)
            graph.erase_node(node)
    read_memory_in_order(graph)


def _strides(order: list[int], x: torch.Tensor, dim: int | None = None) -> Any:
    inner = (order[order.index(axis) + 1 :] for axis in range(x.ndim))
    strides = tuple(prod(x.shape[axis] for axis in axes) for axes in inner)
    return strides if dim is None else strides[dim]
