"""Which nodes TensorRT cannot express. They run in PyTorch, and no converter sees them."""

import logging

import torch
from torch.fx import Node

from .._compat import DYNAMO_CONVERTERS, MOVES_INT8_AND_FP8, SAMPLES_VOLUMES, ConverterRegistry
from ..about import PACKAGE
from ..graph.constants import IS_RAW
from ..graph.layouts import depends_on_layout
from ..graph.nodes import (
    arguments,
    cannot_cross_engines,
    describe,
    is_float,
    is_wrapped_number,
    tensors_of,
    traced,
    uses_only_first_result,
)
from ..network.builder import MAX_RANK
from ..network.dtypes import TO_TENSORRT
from .eight_bit import eight_bit_obstacle
from .registry import is_claimed
from .subgraphs import obstacle_inside

log = logging.getLogger(PACKAGE)

# Where a node that is left to PyTorch keeps the reason.
OBSTACLE = "torchtrt_dyn_obstacle"
IS_COMPLEX = "TensorRT has no complex numbers, and the pack no formula for this operator"

aten = torch.ops.aten

_MATMULS = {aten.mm, aten.bmm, aten.matmul, aten.addmm, aten.mv, aten.dot, aten.linear}
_MATMULS |= {aten.convolution, aten.conv1d, aten.conv2d, aten.conv3d}
_NORMALIZATIONS = {aten.native_layer_norm, aten.native_group_norm, aten.native_batch_norm}
_NORMALIZATIONS |= {aten._native_batch_norm_legit, aten._native_batch_norm_legit_no_training}
HAS_CRASHED = "torchtrt_dyn_has_crashed"  # On a node whose converter `check` has seen to crash.
_NO_ARITHMETIC = {torch.float64, torch.int16, torch.uint16, torch.uint32, torch.uint64}


def is_left_to_pytorch(node: Node, truncate_double: bool) -> bool:
    """The first time that it is, the log says why."""
    reason = obstacle(node, truncate_double)
    if reason and OBSTACLE not in node.meta:
        node.meta[OBSTACLE] = reason
        log.warning("Left to PyTorch, because %s: %s", reason, describe(node))
    return bool(reason)


def obstacle(node: Node, truncate_double: bool) -> str | None:
    if node.meta.get(HAS_CRASHED):
        return "its converter crashes"
    if any(x.is_complex() for source in (node, *node.all_input_nodes) for x in tensors_of(source)):
        return IS_COMPLEX
    if _multiplies_integers(node):
        return "TensorRT has matrix products and convolutions only of floats"
    if node.target is aten.grid_sampler_3d.default and not SAMPLES_VOLUMES:
        return "TensorRT samples volumes from 11.2.1 on, and TensorRT-RTX from 1.6"
    if node.target is aten.scaled_dot_product_attention.default and arguments(node)["dropout_p"]:
        return "TensorRT's attention has no dropout, and dropout_p is not 0"
    if _needs_statistics(node):
        return "TensorRT's normalizations neither return nor update their statistics"
    if reason := obstacle_inside(node):
        return reason
    if depends_on_layout(node):
        return "as_strided reads memory by a layout that TensorRT lacks"
    if cannot_cross_engines(node) and not all(map(_is_in_an_engine, node.users)):
        return "an engine cannot return a Python float or bool"
    is_ours = is_claimed(node)
    for source in [n for n in (*node.all_input_nodes, node) if not n.meta.get(IS_RAW)]:
        for tensor in tensors_of(source):
            if tensor.ndim > MAX_RANK:
                return f"TensorRT holds at most {MAX_RANK} axes, not {tensor.ndim}"
            if tensor.dtype == torch.float64 and truncate_double:
                continue
            if is_wrapped_number(source):
                continue
            # A neighbour would only crash on the same tensor. But stock has its own ways with
            # constants and quantized dtypes.
            is_hopeless = tensor.dtype in _NO_ARITHMETIC and source.op != "get_attr"
            if is_hopeless or (is_ours and not _is_movable(tensor.dtype)):
                return f"TensorRT cannot compute with {tensor.dtype}"
    return (_argument_obstacle(node) if is_ours else None) or eight_bit_obstacle(node)


def _multiplies_integers(node: Node) -> bool:
    is_matmul = getattr(node.target, "overloadpacket", None) in _MATMULS
    return is_matmul and not tensors_of(node)[0].is_floating_point()


def _needs_statistics(node: Node) -> bool:
    if getattr(node.target, "overloadpacket", None) not in _NORMALIZATIONS or is_claimed(node):
        return False
    return not uses_only_first_result(node) or arguments(node).get("training", False)


def _is_in_an_engine(node: Node) -> bool:
    settings = DYNAMO_CONVERTERS.compilation_settings
    excluded = settings.torch_executed_ops if settings else ()
    name = ConverterRegistry.qualified_name_or_str(node.target)
    return node in DYNAMO_CONVERTERS and name not in excluded


def _is_movable(dtype: torch.dtype) -> bool:
    return (
        MOVES_INT8_AND_FP8 if dtype in (torch.int8, torch.float8_e4m3fn) else dtype in TO_TENSORRT
    )


def _argument_obstacle(node: Node) -> str | None:
    for source in node.all_input_nodes:
        if is_float(source) and not is_claimed(source):
            return f"its argument {traced(source)} is a float that no size gives"
    return None
