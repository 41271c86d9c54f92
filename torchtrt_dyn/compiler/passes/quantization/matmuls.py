"""Products of int8 or fp8 tensors. TensorRT's are products of floats that were dequantized."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ....graph.constants import constants_of
from ....graph.editing import erase_unused
from ....graph.families import MOVES, name_of
from ....graph.nodes import arguments, result_dtype, tensors_of, traced
from ....network.formats import FP8, INT8
from ....operators.quantization import requantize
from ....shapes.ranges import is_known_above
from ..inlining import inline

_LONGEST_EXACT_SUM = 2**24 // 128**2


def is_narrow_matmul(node: Node) -> bool:
    return _integer_operands(node) is not None or name_of(node) == "_scaled_mm"


def convert_narrow_matmuls(graph: Graph) -> None:
    for node in [node for node in graph.nodes if name_of(node) == "_weight_int8pack_mm"]:
        _replace(node, inline(node, lambda x, w, s: x @ (w * s[:, None]).to(x.dtype).T, *node.args))
    nodes = list(filter(is_narrow_matmul, graph.nodes))
    constants = constants_of(graph) if nodes else set()
    for node in nodes:
        if operands := _integer_operands(node):
            if not is_known_above(
                traced(operands[0]).shape[1], _LONGEST_EXACT_SUM
            ) or _ends_in_floats(node):
                _replace(node, _integer_matmul(node, operands[0], operands[1], constants))
        elif _has_plain_scales(given := arguments(node)):
            product = inline(node, torch.mm, *(_floats(node, x, constants) for x in node.args[:2]))
            scales = given["scale_a"], given["scale_b"], given["bias"], result_dtype(node)
            _replace(node, inline(node, _scaled, product, *scales))


def _integer_operands(node: Node) -> Any:
    if name_of(node) == "_int_mm":
        return node.args
    is_widened = getattr(node.target, "__name__", "") == "out_dtype"
    if is_widened and node.args[:2] == (torch.ops.aten.mm.default, torch.int32):
        operands: Any = node.args[2:]
        return operands if all(result_dtype(x) == torch.int8 for x in operands) else None
    return None


def _ends_in_floats(node: Node) -> bool:
    """A long sum is exact in int32, and TensorRT hands it over rounded to float32."""
    return all(user.op != "output" for user in node.users) and all(
        result_dtype(user).is_floating_point
        or (name_of(user) in {"add", "sub", *MOVES} and _ends_in_floats(user))
        for user in filter(tensors_of, node.users)
    )


def _integer_matmul(node: Node, a: Node, b: Node, constants: set[Node]) -> Any:
    is_unsigned = result_dtype(a) == torch.uint8
    signed = inline(node, lambda x: x.float() - 128, a) if is_unsigned else a
    product = inline(node, torch.mm, _floats(node, signed, constants), _floats(node, b, constants))
    if is_unsigned:
        return inline(node, lambda x, b: x.int() + 128 * b.sum(0, dtype=torch.int32), product, b)
    return inline(node, Tensor.int, product)


def _floats(user: Node, levels: Any, constants: set[Node]) -> Any:
    if levels in constants:
        return inline(user, Tensor.float, levels)
    format = FP8 if result_dtype(levels) == FP8.held_as else INT8
    return inline(user, lambda x: requantize(x.float(), 1.0, format.name, torch.float32), levels)


def _has_plain_scales(given: dict[str, Any]) -> bool:
    """One for each tensor, or for each of its rows or columns."""
    a, b = (traced(given[name]) for name in ("scale_a", "scale_b"))
    operands = [traced(x) for x in list(given.values())[:2]]
    by_line = [x.ndim < 2 or str(x.shape[axis]) == "1" for x, axis in ((a, 1), (b, 0))]
    is_fp8 = all(x.dtype == FP8.held_as for x in operands) and a.dtype == b.dtype == torch.float32
    return is_fp8 and all(by_line) and given["scale_result"] is None


def _scaled(product: Tensor, a: Tensor, b: Tensor, bias: Any, dtype: torch.dtype) -> Any:
    return (product * a * b if bias is None else product * a * b + bias).to(dtype)


def _replace(node: Node, result: Node) -> None:
    node.replace_all_uses_with(result)
    erase_unused(node)
