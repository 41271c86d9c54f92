"""Poolings that TensorRT's layer lacks. Each axis in turn gathers its windows, and reduces them."""

from collections.abc import Sequence
from math import prod

import torch
from torch.fx import Node

from ..dispatch.registry import converter
from ..graph.nodes import arguments, is_dynamic
from ..network.builder import Builder, with_axis
from ..network.ordering import top_k
from ..network.tensor import Reduce, Tensor
from ..shapes.dim import Size, less
from ..shapes.sliding import AVERAGE_POOLS, MAX_POOLS, Slide, slides_of_pooling, sliding_of
from .promotion import computing, widened

aten = torch.ops.aten

_WITH_INDICES = {aten.max_pool2d_with_indices.default: 2, aten.max_pool3d_with_indices.default: 3}


def _has_static_window(node: Node) -> bool:
    return not is_dynamic([node.args[1:], node.kwargs])


def _has_no_layer(node: Node) -> bool:
    is_float = node.meta["val"].is_floating_point()
    return _has_static_window(node) and not (is_float and sliding_of(node))


def _windows(net: Builder, x: Tensor) -> list[tuple[Slide, Size, Tensor]]:
    """For each pooled axis its slide, its length, and its windows' positions, padding included."""
    rank = (AVERAGE_POOLS | MAX_POOLS | _WITH_INDICES)[net.node.target]
    net.require(less(0, prod(x.shape[-rank - 1 :])), "only the batch may be empty")
    windows = []
    for slide, n in zip(slides_of_pooling(net.node, rank), x.shape[-rank:], strict=True):
        after = slide.after_in_ceil_mode if arguments(net.node)["ceil_mode"] else slide.after
        count = (n + slide.before + after - slide.reach) // slide.stride + 1
        net.require(less(0, count), "the window must not be longer than its axis")
        steps = slide.stride, slide.dilation
        windows.append((slide, n, net.iota((count, slide.kernel), steps, -slide.before)))
    return windows


def _inside(net: Builder, slide: Slide, n: Size, positions: Tensor) -> Tensor:
    """A position in the padding becomes the nearest one of its window that is not."""
    first = positions % slide.dilation
    return net.clamp(positions, first, n - 1 - (n - 1 - first) % slide.dilation)


@computing(*MAX_POOLS, when=_has_no_layer, covers="max_pool with dilation, or of integers")
def max_pool(net: Builder, x: Tensor, *_: object, **__: object) -> Tensor:
    windows = _windows(net, x)
    for axis, window in enumerate(windows, start=x.rank - len(windows)):
        x = net.reduce(Reduce.MAX, net.gather(x, axis, _inside(net, *window)), axis + 1)
    return x


@converter(*_WITH_INDICES, when=_has_static_window, covers="max_pool with indices")
def max_pool_with_indices(net: Builder, x: Tensor, *_: object, **__: object) -> list[Tensor]:
    return largest_in_windows(net, x, [_inside(net, *window) for window in _windows(net, x)])


def largest_in_windows(net: Builder, x: Tensor, windows: Sequence[Tensor]) -> list[Tensor]:
    """The first maximum of each window, and its position among the flattened pooled axes."""
    first = x.rank - len(windows)
    steps = [prod(x.shape[axis + 1 :]) if axis >= first else 0 for axis in range(x.rank)]
    where = net.iota(x.shape, steps)
    for axis, positions in reversed(list(enumerate(windows, start=first))):
        shape = with_axis(x.shape, axis, positions.shape[0])
        x, chosen = top_k(net, net.gather(x, axis, positions), axis + 1, 1, largest=True)
        where = net.gather_elements(net.gather(where, axis, positions), axis + 1, chosen)
        x, where = net.reshape(x, shape), net.reshape(where, shape)
    return [x, net.cast(where, torch.int64)]


@computing(
    *AVERAGE_POOLS,
    when=_has_no_layer,
    covers="avg_pool with divisor_override, or with ceil_mode and counted padding",
)
def avg_pool(net: Builder, x: Tensor, *_: object, **__: object) -> Tensor:
    given, windows, x = arguments(net.node), _windows(net, x), widened(net, x)
    area = net.scalar(1, x.dtype)
    for axis, (slide, n, positions) in enumerate(windows, start=x.rank - len(windows)):
        trailing = (1,) * (x.rank - axis - 1)
        is_inside = (positions > -1) & (positions < n)
        values = net.gather(x, axis, net.clamp(positions, 0, n - 1))
        values = net.where(net.reshape(is_inside, (*positions.shape, *trailing)), values, 0)
        x = net.reduce(Reduce.SUM, values, axis + 1)
        counts = positions < n + slide.after if given["count_include_pad"] else is_inside
        count = net.reduce(Reduce.SUM, net.cast(counts, x.dtype), 1)
        area = area * net.reshape(count, (*count.shape, *trailing))
    return x / (given.get("divisor_override") or area)
