"""What a short look at the graph proves of a tensor of positions: its sign, and its end."""

import math
import operator
from typing import Any

import torch
from torch.fx import Node

from .._compat import DYNAMO_CONVERTERS, statically_known_true
from .nodes import arguments, traced

aten = torch.ops.aten

_FINDING = {aten.nonzero, aten.bucketize, aten.searchsorted, aten.abs}
_FINDING_SECOND = {aten.topk, aten.sort, aten.max, aten.min}
_MOVING = {
    *(aten._reshape_copy, aten.unsqueeze, aten.squeeze, aten.permute, aten.expand, aten.clone),
    *(aten.slice, aten.select, aten.index, aten.index_select, aten.repeat, aten.flip),
}
# The result is not negative if these arguments are not.
_COMPUTING = {
    **dict.fromkeys([aten.add, aten.mul, aten.arange, aten.floor_divide, aten.div], slice(None)),
    **dict.fromkeys([aten.cumsum, aten._to_copy], slice(1)),
    **dict.fromkeys([aten.remainder, aten.clamp, aten.full], slice(1, None)),
}
_COUNTING = {aten.add, aten.mul, aten.cumsum, aten._to_copy, aten.full}
_RESHAPING = {aten._reshape_copy, aten.unsqueeze, aten.squeeze, aten.clone}
# Not `padded_nms`, which fills with -1.
_SUPPRESSING = {"torchvision.nms", "torchtrt_dyn.batched_nms"}
_OF_POSITIONS = torch.int32, torch.int64
_DEPTH, _UNBOUNDED = 12, math.inf


def is_never_negative(value: Any) -> bool:
    """False also where a short look at what computes `value` cannot tell."""
    return _largest(value, _DEPTH) is not None


def is_always_within(value: Any, length: int | torch.SymInt) -> bool:
    """Whether each element is a position on an axis of that length."""
    largest = _largest(value, _DEPTH)
    return _is_known(largest) and bool(statically_known_true(largest < length))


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
    """A size that no element exceeds, or `_UNBOUNDED`. None if an element may be negative."""
    if isinstance(example := traced(value), int | torch.SymInt):
        return example if statically_known_true(example >= 0) else None
    if not (isinstance(value, Node) and depth):
        return None
    if getattr(example, "dtype", None) == torch.bool:
        return 1
    if value.op == "get_attr":
        if (constant := _constant(value)) is None or not (constant >= 0).all():
            return None
        is_whole = constant.numel() and not constant.is_floating_point()
        return int(constant.max()) if is_whole else _UNBOUNDED
    if value.target is operator.getitem:
        source = value.all_input_nodes[0]
        is_found = value.args[1] == 1 and _packet(source) in _FINDING_SECOND
        return _last_searched(source) if is_found else None
    packet = _packet(value)
    if packet in (aten.argmax, aten.argmin):
        return _last_searched(value)
    if str(packet) in _SUPPRESSING:
        return traced(value.args[0]).shape[0] - 1
    if packet in _MOVING:
        return _largest(value.args[0], depth - 1)
    if packet in _COMPUTING and "alpha" not in value.kwargs:
        ends = [_largest(operand, depth - 1) for operand in value.args[_COMPUTING[packet]]]
        return _largest_computed(value, ends) if ends and all(x is not None for x in ends) else None
    return _UNBOUNDED if packet in _FINDING else None


def _largest_computed(node: Any, ends: list[Any]) -> Any:
    """`ends` are those of the operands that decide, of which none is negative."""
    packet, is_bounded = _packet(node), all(map(_is_known, ends))
    if is_bounded and packet is aten.remainder:
        return ends[0] - 1
    if is_bounded and node.target is aten.arange.start_step:
        return ends[1] - 1
    dtypes = {getattr(traced(x), "dtype", torch.int64) for x in (node, *node.all_input_nodes)}
    is_whole = dtypes <= {torch.bool, *_OF_POSITIONS}
    if is_bounded and is_whole and packet in _COUNTING:
        ends += [_last_searched(node) + 1] if packet is aten.cumsum else []
        largest = sum(ends) if packet is aten.add else math.prod(ends)
        if statically_known_true(largest < 2**31):
            return largest
    if packet is aten.clamp:
        return (*ends, _UNBOUNDED)[1] if is_whole and not node.kwargs else None
    is_cast = packet is aten._to_copy or (packet is aten.cumsum and node.kwargs)
    return None if is_cast else _UNBOUNDED  # A narrower dtype may wrap around.


def _is_known(largest: Any) -> bool:
    return isinstance(largest, int | torch.SymInt)


def _last_searched(node: Node) -> Any:
    x, dim = traced(node.args[0]), arguments(node)["dim"]
    return (x.numel() if dim is None or not x.ndim else x.shape[dim]) - 1


def _constant(node: Node) -> Any:
    """Only where no refit can bring other values. State is an input by now."""
    if (settings := DYNAMO_CONVERTERS.compilation_settings) and not settings.immutable_weights:
        return None
    constant = operator.attrgetter(str(node.target))(node.graph.owning_module)
    return constant if type(constant) in (torch.Tensor, torch.nn.Parameter) else None


def _packet(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)
