"""Each library's quantizers become `requantize` where TensorRT's layers fit, or else arithmetic.

A weight becomes its levels times its scale, which `quantized_weights` then keeps apart.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ...._compat import IS_RTX
from ....about import PACKAGE
from ....errors import UsageError
from ....graph.constants import computing_for_real, constants_of, value_of
from ....graph.editing import erase_unused
from ....graph.families import CASTS, CONVOLUTIONS, MATMULS, name_of
from ....graph.nodes import describe, result_dtype, tensors_of, traced, uses_only_first_result
from ....network.formats import FP8, INT8, NVFP4_BLOCK, outer_scale, rounded_to_nvfp4
from ....operators.quantization import requantize, requantize_to_nvfp4
from ....runtime.cpu.cuda_quantizers import IN_BLOCKS, is_nvfp4
from ..inlining import inline
from .parameters import CHOOSERS, COMPOSITES, DEQUANTIZERS, QUANTIZERS, ROUNDERS, Parameters, Reader

_KNOWN = {*QUANTIZERS, *DEQUANTIZERS, *ROUNDERS, *CHOOSERS, *COMPOSITES, IN_BLOCKS}


def is_quantizer(node: Node) -> bool:
    return _operator(node) in _KNOWN


def translate_quantizers(graph: Graph) -> None:
    if not (nodes := list(filter(is_quantizer, graph.nodes))):
        return
    constants = constants_of(graph)
    # TensorRT-RTX has no int8 convolution, so there the activations are rounded as floats.
    convolved = set(filter(_reaches_a_convolution, set(nodes) - constants)) if IS_RTX else set()
    # From the end, so that each node's arguments are still those that were traced.
    for node in reversed(nodes):
        name = _operator(node)
        if not node.users:
            erase_unused(node)
        elif name in CHOOSERS:
            _replace(node, CHOOSERS[name], *node.args)
        elif name in COMPOSITES:
            operator: Any = node.target
            _replace(node, operator.decompose, *node.args, **node.kwargs)
        elif name == IN_BLOCKS:
            _translate_blocks(node, constants)
        elif name in ROUNDERS:
            if len(tensors_of(node)) == 1 or uses_only_first_result(node):
                _round(node, ROUNDERS[name], node.args, constants, node in convolved)
        elif name in QUANTIZERS:
            levels = partial(_levels, QUANTIZERS[name], result_dtype(node), node in constants)
            _replace(node, levels, *node.args)
        elif source := _own_quantizer(node):
            _round(node, QUANTIZERS[_operator(source)], source.args, constants, node in convolved)
        else:
            _replace(node, partial(_values, DEQUANTIZERS[name], result_dtype(node)), *node.args)


def dequantize_straight_to_half(graph: Graph) -> None:
    """A cast between a dequantize layer and its product would keep TensorRT from fusing them."""
    for cast in [node for node in graph.nodes if name_of(node) in CASTS]:
        source: Any = cast.args[0]
        is_ours = _operator(source).startswith(f"{PACKAGE}.requantize")
        if is_ours and result_dtype(cast) in (torch.float16, torch.bfloat16):
            _replace(cast, source.target, *source.args[:-1], result_dtype(cast))


def _operator(node: Node) -> str:
    return str(getattr(node.target, "overloadpacket", ""))


def _own_quantizer(dequantizer: Node) -> Node | None:
    source = dequantizer.all_input_nodes[0]
    is_inverse = _operator(source) == _operator(dequantizer).replace("dequantize_", "quantize_")
    return (
        source if is_inverse and source.args[1:] == dequantizer.args[1 : len(source.args)] else None
    )


def _levels(read: Reader, dtype: torch.dtype, is_constant: bool, x: Tensor, *args: Any) -> Tensor:
    return read(x, *args).levels(x, is_constant).to(dtype)


def _values(read: Reader, dtype: torch.dtype, levels: Tensor, *args: Any) -> Tensor:
    return read(levels, *args).values(levels).to(dtype)


def _round(node: Node, read: Reader, args: Any, constants: set[Node], is_convolved: bool) -> None:
    x, *rest = args
    dtype, is_constant = result_dtype(node), node in constants

    def by_arithmetic(x: Tensor, *rest: Any) -> Tensor:
        parameters = read(x, *rest)
        levels = parameters.levels(x, is_constant)
        return parameters.values(levels.to(parameters.narrowest) if is_constant else levels).to(
            dtype
        )

    # Where there is one scale, torchao's block is the whole tensor, whatever its sizes.
    rest = [[1] * len(value) if isinstance(value, list) else value for value in rest]
    if not is_constant and all(n in constants for n in rest if isinstance(n, Node)):
        with computing_for_real():
            parameters = _as_layers_take_it(read, traced(x), value_of(rest))
        if parameters and (parameters.is_fp8 or not is_convolved):
            return _replace(node, lambda x: _by_layers(x, parameters, dtype), x)
    _replace(node, by_arithmetic, *args)


def _as_layers_take_it(read: Reader, x: Tensor, args: Any) -> Parameters | None:
    """For an activation they have one positive scale, and no zero point."""
    if any(isinstance(value, Tensor) and value.numel() != 1 for value in args):
        return None
    parameters = read(torch.empty([1] * x.ndim), *args)
    scale, zero = float(parameters.scale), float(parameters.zero)
    low, high = float(parameters.low) - zero, float(parameters.high) - zero
    format = FP8 if parameters.is_fp8 else INT8
    fits = scale > 2**-40 and zero.is_integer() and format.low <= low and high <= format.high
    return Parameters(scale, 0, low, high, parameters.is_fp8) if fits else None


def _by_layers(x: Tensor, parameters: Parameters, dtype: torch.dtype) -> Any:
    format = FP8 if parameters.is_fp8 else INT8
    if (parameters.low, parameters.high) != (format.low, format.high):
        x = x.clamp(parameters.low * parameters.scale, parameters.high * parameters.scale)
    return requantize(x, parameters.scale, format.name, dtype)


def _translate_blocks(node: Node, constants: set[Node]) -> None:
    x, _, largest, *_ = node.args
    if not is_nvfp4(node.args) or largest not in constants:
        raise UsageError(
            "Of ModelOpt's formats with a dynamic scale for each block, the pack converts only "
            f"calibrated NVFP4 with blocks of {NVFP4_BLOCK}. This is another: {describe(node)}"
        )
    with computing_for_real():
        outer = float(outer_scale(value_of(largest).max()))
    if x in constants:
        return _replace(node, rounded_to_nvfp4, x, outer)
    _replace(node, requantize_to_nvfp4, x, outer, result_dtype(node))


def _reaches_a_convolution(quantizer: Node) -> bool:
    """TensorRT moves a dequantize layer forward, until a product takes it in."""
    seen, pending = set(), list(quantizer.users)
    while pending:
        if name_of(node := pending.pop()) in CONVOLUTIONS:
            return True
        stops = name_of(node) in MATMULS or "norm" in name_of(node) or is_quantizer(node)
        if node not in seen and tensors_of(node) and not stops:
            seen.add(node)
            pending += node.users
    return False


def _replace(node: Node, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    result = inline(node, function, *args, **kwargs)
    if isinstance(traced(node), Tensor):
        node.replace_all_uses_with(result)
    for item in list(node.users):
        item.replace_all_uses_with(result if isinstance(result, Node) else result[item.args[1]])
        erase_unused(item)
    erase_unused(node)
