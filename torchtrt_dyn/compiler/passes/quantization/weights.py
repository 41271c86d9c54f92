"""Quantized weights stay quantized in the plan. Folding constants would expand them to floats."""

import logging
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...._compat import IS_RTX
from ....about import PACKAGE
from ....graph.constants import IS_RAW, add_constant, computing_for_real, constants_of
from ....graph.editing import erase_unused
from ....graph.families import CONVOLUTIONS, MATMULS, MOVES, name_of
from ....graph.nodes import result_dtype, tensors_of, traced
from ....network.formats import FP4, FP8, INT4, INT8, NVFP4_BLOCK, Format, holds_scale
from ....operators.quantization import dequantize, look_up_fp8
from ..inlining import inline
from .stored_weights import NARROW, Stored, stored_weight

_DOCUMENTED_INT4_BLOCKS = 64, 128
_SHORTEST_BLOCK = 4  # Below it, the scales weigh more than the levels save.


def keep_weights_quantized(graph: Graph, is_refittable: bool) -> None:
    if not any(x.dtype in NARROW for node in graph.nodes for x in tensors_of(node)):
        return
    constants, lacks_fp8 = constants_of(graph), False
    for node in [node for node in graph.nodes if node in constants and _is_a_matrix(node)]:
        users = sorted(set(node.users) - constants)
        products = [product for user in users for product in _matmuls_from(user)]
        if not (products and (beside := _activation_of(users[0], constants))):
            continue
        # A refit sets weights of whole bytes, and only matrix products take 4 bits.
        is_convolved = any(name_of(product) in CONVOLUTIONS for product in products)
        with computing_for_real():
            weight = stored_weight(node)
            found = weight and _in_a_format(weight, not (is_refittable or is_convolved))
            if found and found[1] is FP8 and torch.cuda.get_device_capability() < (8, 9):
                lacks_fp8 = True
                continue
            runs = found[0].runs() if found else []
        if found and (max(runs) >= _SHORTEST_BLOCK or _is_by_channel(found[0], runs)):
            result = _dequantized(users[0], *found, runs, result_dtype(node), beside)
            for user in users:
                user.replace_input_with(node, result)
            erase_unused(node)
    if IS_RTX and not is_refittable:
        _look_up_lone_fp8(graph)
    if lacks_fp8:
        logging.getLogger(PACKAGE).warning(
            "A GPU older than sm_89 has no fp8, so the plan holds the fp8 weights as floats. "
            "Quantize them to int8 to make it smaller."
        )


def _look_up_lone_fp8(graph: Graph) -> None:
    """TensorRT-RTX keeps weights in fp8 only where the activations are too."""
    in_fp8 = [node for node in graph.nodes if FP8.name in node.args]
    if all(node.target is torch.ops.torchtrt_dyn.dequantize.default for node in in_fp8):
        for node in in_fp8:
            levels, scale, *_, beside = map(traced, node.args)
            is_a_scale = any(FP4.name in user.args for user in node.users)
            if scale.ndim < levels.ndim and beside.is_floating_point() and not is_a_scale:
                node.replace_all_uses_with(inline(node, look_up_fp8, *node.args))
                graph.erase_node(node)


def _is_a_matrix(node: Node) -> bool:
    x = traced(node)
    is_wide = isinstance(x, Tensor) and x.dtype in (torch.float32, torch.float16, torch.bfloat16)
    return is_wide and x.ndim > 1 and x.numel() > 0


def _matmuls_from(node: Node) -> list[Node]:
    if name_of(node) in {*MATMULS, "embedding", "index", "index_select"}:
        return [node]
    return [p for user in node.users for p in _matmuls_from(user)] if name_of(node) in MOVES else []


def _activation_of(user: Node, constants: set[Node]) -> Node | None:
    """Where the weight meets only a size, the tensor that the size is read from."""
    for source in [source for source in user.all_input_nodes if source not in constants]:
        if (
            found := source
            if isinstance(traced(source), Tensor)
            else _activation_of(source, constants)
        ):
            return found
    return None


def _in_a_format(weight: Stored, may_take_4_bits: bool) -> tuple[Stored, Format] | None:
    if not (weight.scale.isfinite().all() and weight.offset.isfinite().all()):
        return None
    may_take_4_bits &= weight.levels.numel() % 2 == 0
    if weight.levels.dtype != FP8.held_as:
        for format in [INT4] * may_take_4_bits + [INT8]:
            if signed := weight.within(format):
                return signed, format
        return None
    levels = weight.levels.float()
    is_blocked = weight.outer is not None and weight.runs()[-1] % NVFP4_BLOCK == 0
    is_fp4 = is_blocked and not weight.offset.any() and (FP4.nearest(levels) == levels).all()
    if may_take_4_bits and is_fp4:
        return weight, FP4
    sign = weight.scale.sign()
    positive = (levels * sign).to(FP8.held_as), weight.scale.abs() + (sign == 0)
    return Stored(*positive, weight.offset), FP8


def _varying_axes(weight: Stored, runs: list[int]) -> list[int]:
    return [axis for axis, n in enumerate(weight.levels.shape) if runs[axis] < n]


def _is_by_channel(weight: Stored, runs: list[int]) -> bool:
    return len(_varying_axes(weight, runs)) < 2


def _dequantized(
    user: Node, weight: Stored, format: Format, runs: list[int], dtype: torch.dtype, beside: Node
) -> Any:
    shape = weight.levels.shape
    if format is not FP4 and _is_by_channel(weight, runs):
        axis, *_ = *_varying_axes(weight, runs), 0
        with computing_for_real():
            first: Any = (..., *[0] * (len(shape) - 1))
            scale = weight.scale.expand(shape).movedim(axis, 0)[first]
            scale = scale[0] if weight.scale.numel() == 1 or len(scale) == 1 else scale
        result = _layer(user, replace(weight, scale=scale), format, axis, dtype, beside)
        return inline(user, lambda x: x.to(dtype), _offset(user, result, weight.offset))

    axis = len(shape) - 1 if format is FP4 else max(range(len(shape)), key=lambda i: (runs[i], i))
    block = NVFP4_BLOCK if format is FP4 else runs[axis]
    with computing_for_real():
        levels, scale, offset = (
            x.expand(shape).movedim(axis, -1) for x in (weight.levels, weight.scale, weight.offset)
        )
        moved_shape = levels.shape
        scale, offset = (x[..., ::block].reshape(-1, shape[axis] // block) for x in (scale, offset))
        # Where TensorRT has no such blocks, each is a channel of its own.
        has_blocks = format is FP4 or (
            format is INT4 and (IS_RTX or block in _DOCUMENTED_INT4_BLOCKS)
        )
        levels = levels.reshape(-1, shape[axis] if has_blocks else block)
        rows = replace(weight, levels=levels, scale=scale if has_blocks else scale.flatten())
        offset = offset.reshape(-1, 1)
    result = _layer(user, rows, format, int(has_blocks), dtype, beside)
    if _is_set(offset):
        result = _offset(user, inline(user, lambda x: x.reshape(-1, block), result), offset)

    def restored(x: Tensor) -> Tensor:
        x = x if x.shape == moved_shape else x.reshape(moved_shape)
        return (x if axis == len(shape) - 1 else x.movedim(-1, axis)).to(dtype)

    return inline(user, restored, result)


def _layer(
    user: Node, weight: Stored, format: Format, axis: int, dtype: torch.dtype, beside: Node
) -> Any:
    with computing_for_real():
        scale, inner = weight.scale, None
        if format is FP4:
            assert weight.outer is not None
            inner = Stored((scale / weight.outer).to(FP8.held_as), weight.outer, weight.offset)
        else:
            dtype = dtype if holds_scale(dtype, float(scale.max())) else torch.float32
            limits = torch.finfo(dtype)
            scale = scale.clamp(min=limits.tiny * limits.eps).to(dtype)
    scales = _layer(user, inner, FP8, 0, dtype, beside) if inner else add_constant(user, scale)
    levels = add_constant(user, weight.levels)
    levels.meta[IS_RAW] = True
    return inline(user, dequantize, levels, scales, format.name, axis, beside)


def _is_set(offset: Tensor) -> bool:
    with computing_for_real():
        return bool(offset.any())


def _offset(user: Node, values: Node, offset: Tensor) -> Any:
    """TensorRT has no zero point."""
    if not _is_set(offset):
        return values
    with computing_for_real():
        offset = offset.to(result_dtype(values))
    return inline(user, torch.add, values, add_constant(user, offset))
