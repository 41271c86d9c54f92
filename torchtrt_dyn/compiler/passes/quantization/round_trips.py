"""Floats that are cast to 8 bits and back stay floats.

Plain TensorRT takes any 8-bit tensor for a quantized one, and would leave the casts to PyTorch.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from ....graph.constants import constants_of
from ....graph.editing import erase_unused
from ....graph.families import CASTS, MOVES, name_of
from ....graph.nodes import arguments, result_dtype, traced
from ....network.formats import FP8
from ....operators.quantization import requantize
from ..inlining import inline
from .stored_weights import NARROW


def skip_narrow_round_trips(graph: Graph) -> None:
    casts = [node for node in graph.nodes if name_of(node) in CASTS and _widens(node)]
    constants = constants_of(graph) if casts else set()
    for cast in [cast for cast in casts if cast not in constants]:
        *moves, narrowing = _conversion_back(cast.all_input_nodes[0])
        if name_of(narrowing) in CASTS and _fits(source := narrowing.args[0], narrowing):
            result = inline(cast, _as_cast, source, result_dtype(narrowing))
            for move in reversed(moves):
                result = inline(cast, move.target, result, *move.args[1:])
            cast.replace_all_uses_with(inline(cast, torch.Tensor.to, result, result_dtype(cast)))
            erase_unused(cast)


def _widens(cast: Node) -> bool:
    is_narrow = getattr(traced(cast.args[0]), "dtype", None) in NARROW
    return is_narrow and result_dtype(cast) not in NARROW


def _conversion_back(node: Any) -> list[Any]:
    return [node, *_conversion_back(node.args[0])] if name_of(node) in MOVES else [node]


def _fits(source: Any, narrowing: Node) -> bool:
    """A value that does not would wrap."""
    if result_dtype(source) not in (torch.float32, torch.float16, torch.bfloat16):
        return False
    origin, dtype = _conversion_back(source)[-1], result_dtype(narrowing)
    names = {"clamp": ("min", "max"), "full": ("fill_value",)}.get(name_of(origin), ())
    ends = [arguments(origin)[name] for name in names]
    limits = torch.finfo(dtype) if dtype == FP8.held_as else torch.iinfo(dtype)
    is_inside = (isinstance(x, int | float) and limits.min <= x <= limits.max for x in ends)
    return bool(ends) and all(is_inside)


def _as_cast(x: torch.Tensor, dtype: torch.dtype) -> Any:
    return (
        requantize(x, 1.0, FP8.name, torch.float32) if dtype == FP8.held_as else x.float().trunc()
    )
