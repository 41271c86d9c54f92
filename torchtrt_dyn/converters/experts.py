"""A mixture of experts. TensorRT's layer for them is only for sm_100, sm_103 and sm_110."""

import torch

from ..dispatch.registry import converter
from ..network.builder import FILL, Builder
from ..network.loops import State, scan
from ..network.tensor import Reduce, Tensor
from ..operators.experts import grouped_mm
from ..shapes.dim import ceil_divide, maximum, minimum


@converter(grouped_mm, covers="mixtures of experts")
def grouped_matmul(net: Builder, rows: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """Each expert's rows are cut into tiles of one height, and a loop takes a tile at a time.

    No size depends on the routing, so the engine never waits. There are at most twice as many
    tiles as experts in use, and memory holds the weights of one trip only.
    """
    count, experts = rows.shape[0], weights.shape[0]
    n = maximum(count, 1)
    # The builder fails on tiles that are always one row high, where a gather gives the rows.
    height = maximum(ceil_divide(n, experts), 2)
    tiles = minimum(n, 2 * experts - 1)

    ends = net.cast(ends, torch.int32)
    starts = net.along(ends, 0, -1, experts, outside=FILL)
    needed = (ends - starts + (height - 1)) // height
    tile_ends = net.cumsum(needed, 0)
    # From a row's place among the tiles to its place among the rows, for each expert.
    shifts = starts - (tile_ends - needed) * height

    # The tiles stand in reverse, because the builder unrolls a loop that runs forwards.
    owners = _group_of(net, net.iota([tiles], [-1], tiles - 1), tile_ends)
    sources = net.iota((tiles, height), (-height, 1), (tiles - 1) * height)
    sources = sources + net.unsqueeze(net.gather(shifts, 0, owners), 1)
    padded = net.along(rows, 0, 0, n, outside=FILL)
    tiled = net.gather(padded, 0, net.clamp(sources, 0, n - 1))

    def step(tile: Tensor, owner: Tensor) -> tuple[State, State]:
        return [net.matmul(tile, net.gather(weights, 0, owner))], []

    (products,), _ = scan(net, [tiled, owners], step, from_last=True)
    here = net.arange(count)
    places = here - net.gather(shifts, 0, _group_of(net, here, ends))
    products = net.reshape(products, (tiles * height, weights.shape[2]))
    is_routed = net.unsqueeze(here < net.along(ends, 0, experts - 1, 1), 1)
    return net.where(is_routed, net.gather(products, 0, net.minimum(places, tiles * height - 1)), 0)


def _group_of(net: Builder, positions: Tensor, ends: Tensor) -> Tensor:
    """The last group also takes what lies past it."""
    is_past = ~(net.unsqueeze(positions, 1) < ends)
    passed = net.reduce(Reduce.SUM, net.cast(is_past, torch.int32), 1)
    return net.minimum(passed, ends.shape[0] - 1)
