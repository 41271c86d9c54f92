"""What a short look at the graph proves of a tensor of positions: its sign, and its end."""

import math
import operator
from typing import Any

import torch
from torch.fx import Node

from .._compat import DYNAMO_CONVERTERS, statically_known_true
from .nodes import arguments, traced

aten = torch.ops.aten

_FINDING = {aten.argmax, aten.argmin, aten.nonzero, aten.bucketize, aten.searchsorted, aten.abs}
_FINDING_SECOND = {aten.topk, aten.sort, aten.max, aten.min}
_MOVING = {
    *(aten._reshape_copy, aten.unsqueeze, aten.squeeze, aten.permute, aten.expand, aten.clone),
    *(aten.slice, aten.select, aten.index, aten.index_select, aten.repeat, aten.flip),
}
_KEEPING = {aten.add, aten.mul, aten.arange, aten.floor_divide, aten.div}
_COUNTING = {aten.add, aten.mul, aten.cumsum, aten._to_copy}
_RESHAPING = {aten._reshape_copy, aten.unsqueeze, aten.squeeze, aten.clone}
# Not `padded_nms`, which fills with -1.
_SUPPRESSING = {"torchvision.nms", "torchtrt_dyn.batched_nms"}
_OF_POSITIONS = torch.int32, torch.int64
_DEPTH = 12


def is_never_negative(value: Any, depth: int = _DEPTH) -> bool:
    """False also where a short look at what computes `value` cannot tell."""
    example: Any = traced(value)
    if isinstance(example, int | torch.SymInt):
        return bool(statically_known_true(example >= 0))
    if not (isinstance(value, Node) and depth):
        return False
    if getattr(example, "dtype", None) == torch.bool:
        return True
    if value.op == "get_attr":
        return (constant := _constant(value)) is not None and bool((constant >= 0).all())
    if value.target is operator.getitem:
        return bool(value.args[1] == 1) and _packet(value.all_input_nodes[0]) in _FINDING_SECOND
    packet = _packet(value)
    if packet in _MOVING or (packet is aten.cumsum and not value.kwargs):
        return is_never_negative(value.args[0], depth - 1)
    if packet is aten._to_copy:
        return _largest(value, depth) is not None and is_never_negative(value.args[0], depth - 1)
    if packet is aten.remainder:
        return is_never_negative(value.args[1], depth - 1)
    if packet in _KEEPING and "alpha" not in value.kwargs:
        return all(is_never_negative(operand, depth - 1) for operand in value.args)
    return packet in _FINDING or str(packet) in _SUPPRESSING


def is_always_below(value: Any, length: int | torch.SymInt) -> bool:
    largest = _largest(value, _DEPTH)
    return largest is not None and bool(statically_known_true(largest < length))


def start_of_count(value: Any) -> int | None:
    """Where `value` holds `start, start + 1, ...` once each, that start."""
    if not isinstance(value, Node):
        return None
    if value.op == "get_attr":  # A count of a fixed length is folded.
        is_whole = getattr(constant := _constant(value), "dtype", None) in _OF_POSITIONS
        starts = {n - i for i, n in enumerate(constant.flatten().tolist() if is_whole else [])}
        return starts.pop() if len(starts) == 1 else None
    if _packet(value) in _RESHAPING:
        return start_of_count(value.args[0])
    if value.target is aten.add.Tensor and type(value.args[1]) is int and not value.kwargs:
        start = start_of_count(value.args[0])
        return None if start is None else start + value.args[1]
    if value.target is aten.arange.start_step:
        start, step = (arguments(value)[name] for name in ("start", "step"))
        return start if type(start) is int and step == 1 else None
    return None


def _largest(value: Any, depth: int) -> Any:
    """A size that no element of `value` exceeds, or None."""
    if isinstance(example := traced(value), int | torch.SymInt):
        return example
    if not (isinstance(value, Node) and depth):
        return None
    if getattr(example, "dtype", None) == torch.bool:
        return 1
    if value.op == "get_attr":
        constant = _constant(value)
        return int(constant.max()) if constant is not None and constant.numel() else None
    if value.target is operator.getitem and is_never_negative(value):
        return _last_searched(value.all_input_nodes[0])
    packet = _packet(value)
    if packet in (aten.argmax, aten.argmin):
        return _last_searched(value)
    if str(packet) in _SUPPRESSING:
        return traced(value.args[0]).shape[0] - 1
    if packet in _MOVING:
        return _largest(value.args[0], depth - 1)
    if value.target is aten.arange.start_step and is_never_negative(value):
        return _less_one(_largest(value.args[1], depth - 1))
    if packet is aten.remainder and is_never_negative(value):
        return _less_one(_largest(value.args[1], depth - 1))
    return _largest_counted(value, depth) if packet in _COUNTING else None


def _largest_counted(node: Any, depth: int) -> Any:
    """Such as the positions that a model counts from its padding."""
    packet = _packet(node)
    operands = node.args if packet in (aten.add, aten.mul) else node.args[:1]
    dtypes = {getattr(traced(x), "dtype", torch.int64) for x in (node, *operands)}
    if not dtypes <= {torch.bool, *_OF_POSITIONS} or "alpha" in node.kwargs:
        return None
    ends = [_largest(x, depth - 1) for x in operands]
    if any(end is None for end in ends) or not all(
        is_never_negative(x, depth - 1) for x in operands
    ):
        return None
    if packet is aten.cumsum:
        ends.append(_last_searched(node) + 1)
    largest = sum(ends) if packet is aten.add else math.prod(ends)
    return largest if statically_known_true(largest < 2**31) else None


def _less_one(size: Any) -> Any:
    return None if size is None else size - 1


def _last_searched(node: Node) -> Any:
    x, dim = traced(node.args[0]), arguments(node)["dim"]
    return (x.numel() if dim is None or not x.ndim else x.shape[dim]) - 1


def _constant(node: Node) -> Any:
    """Only where no refit can bring other values. State is an input by now."""
    is_final = (
        not (settings := DYNAMO_CONVERTERS.compilation_settings) or settings.immutable_weights
    )
    constant = operator.attrgetter(str(node.target))(node.graph.owning_module)
    return constant if is_final and type(constant) in (torch.Tensor, torch.nn.Parameter) else None


def _packet(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)
