"""Requests that no GPU could meet are refused before anything is allocated for them."""

from math import prod

from torch.fx import Graph

from ..errors import UsageError
from ..graph.nodes import describe, tensors_of
from .input_sizes import NEVER_REACHED, InputSizes

MAX_ELEMENTS = 2**36  # 256 GiB of float32.


def refuse_huge_tensors(graph: Graph) -> None:
    for node in graph.nodes:
        for tensor in tensors_of(node):
            # A size that depends on a tensor's values has no example.
            count = prod(n if isinstance(n, int) else n.node.hint or 1 for n in tensor.shape)
            if count > MAX_ELEMENTS:
                raise UsageError(
                    f"No GPU holds a tensor of {count:,} elements, and the limit is "
                    f"{MAX_ELEMENTS:,}. It comes from {describe(node)}"
                )


def refuse_huge_ranges(sizes: InputSizes) -> None:
    for axis in sizes.axes:
        if axis.expr.free_symbols <= sizes.spans.keys() and sizes.ends(axis)[1] >= NEVER_REACHED:
            raise UsageError(
                f"{axis} has a max of {sizes.ends(axis)[1]:,}, and TensorRT's limit is "
                f"{NEVER_REACHED - 1:,}."
            )
