"""Transposed convolutions whose padding, dilation or rank stock does not manage."""

from collections.abc import Sequence

import torch
from torch.fx import Node

from ..dispatch.registry import converter
from ..graph.nodes import arguments, is_dynamic, tensors_of
from ..network import spatial
from ..network.builder import FILL, Builder
from ..network.tensor import Tensor
from ..shapes.dim import Size, less
from .scatter import spread

aten = torch.ops.aten


def _is_beyond_stock(node: Node) -> bool:
    given = arguments(node)
    steps = [given[name] for name in ("weight", "stride", "dilation", "groups")]
    if not given["transposed"] or is_dynamic(steps):
        return False
    padding, extra = given["padding"], given["output_padding"]
    is_computed_1d = tensors_of(node)[0].ndim == 3 and given["weight"].op != "get_attr"
    return (
        is_dynamic([padding, extra])
        or is_computed_1d
        or any(b > a for a, b in zip(padding * 3, extra * 3, strict=False))
        or min(max(given["stride"]), max(given["dilation"])) > 1
        or len({len(given[name]) for name in ("stride", "dilation", "padding", "output_padding")})
        > 1
    )


@converter(
    aten.convolution.default,
    when=_is_beyond_stock,
    covers="conv_transpose with output_padding, output_size or dilation",
)
def transposed_convolution(
    net: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[Size],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: int,
) -> Tensor:
    rank = x.rank - 2
    stride, dilation = ([*values, *values, *values][:rank] for values in (stride, dilation))
    padding, extra = ([*values, *values, *values][:rank] for values in (padding, output_padding))
    # TensorRT-RTX cannot both stride and dilate, so the kernel gets its holes beforehand.
    for axis, step in enumerate(dilation, start=2):
        reach = (weight.shape[axis] - 1) * step + 1
        weight = net.along(spread(net, weight, axis, step), axis, 0, reach)
    full = spatial.deconvolve(net, x, weight, stride, groups)
    lengths = [n - 2 * p + more for n, p, more in zip(full.shape[2:], padding, extra, strict=True)]
    for n in lengths:
        net.require(less(0, n), "the output must not be empty")
    result = net.window(
        full, start=(0, 0, *padding), size=(*full.shape[:2], *lengths), outside=FILL
    )
    if bias is None:
        return result
    return result + net.reshape(net.cast(bias, x.dtype), (*bias.shape, *[1] * rank))
