"""Families of operators, which passes treat alike."""

import torch
from torch.fx import Node

aten = torch.ops.aten

CONVOLUTIONS = {"convolution"}
MATMULS = {"linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "mv", "dot", *CONVOLUTIONS}
CASTS = {"_to_copy", "convert_element_type"}
SPLITS = aten.chunk.default, aten.unsafe_chunk.default, aten.split.Tensor, aten.unsafe_split.Tensor

# Each value of the result is one of the first argument's.
_MOVES = """
alias clone detach diagonal expand flip gather index index_select permute repeat _reshape_copy
reshape roll select slice squeeze t transpose unfold unsqueeze _unsafe_view view
"""
MOVES = set(_MOVES.split())


def name_of(node: Node) -> str:
    """Such as `add` for every overload of `aten.add`. It is empty for another library's."""
    namespace, _, name = str(getattr(node.target, "overloadpacket", "")).partition(".")
    return name if namespace in ("aten", "prims") else ""
