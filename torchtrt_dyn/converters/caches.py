"""Writing new rows into a cache that is an input of the engine, in place."""

from typing import Any

import torch

from .._compat import note_aliased_output, trt
from ..dispatch.registry import converter
from ..graph.nodes import traced
from ..graph.signs import is_always_within
from ..network.builder import Builder
from ..network.tensor import Tensor
from ..operators import caches
from ..shapes.dim import Size


@converter(caches.update_cache, covers="cache.index_copy_(2, start + arange(n), rows)")
def update_cache(net: Builder, cache: Tensor, rows: Tensor, start: Tensor) -> Tensor:
    start = net.cast(net.reshape(start, [1]), torch.int64)
    length, count = (traced(source).shape[2] for source in net.node.args[:2])
    if not is_always_within(net.node.args[2], length - count + 1):
        rows, start = _moved_inside(net, rows, start, cache.shape[2])
    starts = net.broadcast(net.cast(start, torch.int32), cache.shape[:1])
    operands: Any = cache.itensor, rows.itensor, starts.itensor, trt.KVCacheMode.LINEAR
    result = net.layers.add("kv_cache_update", *operands)
    note_aliased_output(net.layers._ctx, result, cache.itensor.name)
    return net.tensor(result, cache.shape, cache.dtype)


def _moved_inside(net: Builder, rows: Tensor, start: Tensor, length: Size) -> tuple[Tensor, Tensor]:
    """The layer checks no bounds. Rows that do not fit are written as NaN, at the cache's end."""
    start = net.where(start < 0, start + length, start)
    # Read from a fill. As a number, the size would take a kernel that copies it to the GPU.
    last = net.along(net.arange(length + 1, torch.int64), 0, length - rows.shape[2], 1)
    inside = net.clamp(start, 0, last)
    return net.where(net.equal(inside, start), rows, torch.nan), inside
