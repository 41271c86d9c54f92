"""Convolutions and poolings that do their own padding. All others are stock's."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from .._compat import trt
from ..dispatch.registry import converter, converter_of
from ..graph.nodes import arguments, tensors_of
from ..network import spatial
from ..network.builder import Builder
from ..network.tensor import Tensor
from ..shapes.dim import Dim, less
from ..shapes.padding import folded_sliding
from ..shapes.sliding import AVERAGE_POOLS, MAX_POOLS, Sliding, sliding_of
from . import pad  # noqa: F401 (so that `absorbed_pad` comes before the converter there)

aten = torch.ops.aten


class Unpadded(NamedTuple):
    """The result of a pad that is left to its user."""

    tensor: Tensor


def _absorbs_its_pad(node: Node) -> bool:
    source = node.all_input_nodes[0]
    return len(source.users) == 1 and folded_sliding(source, node) is not None


def _is_absorbed(node: Node) -> bool:
    return any(
        converter_of(user) in (convolution, pooling) and folded_sliding(node, user)
        for user in node.users
        if len(node.users) == 1
    )


@converter(
    aten.constant_pad_nd.default,
    when=_is_absorbed,
    covers="pad (constant), folded into a convolution or pooling",
)
def absorbed_pad(net: Builder, x: Tensor, *_: Any, **__: Any) -> Unpadded:
    return Unpadded(x)


@converter(aten.convolution.default, when=_absorbs_its_pad, covers="convolution after a pad")
def convolution(
    net: Builder, x: Tensor | Unpadded, weight: Tensor, bias: Tensor | None, *_: Any, **__: Any
) -> Tensor:

    def convolve(x: Tensor, sliding: Sliding) -> Tensor:
        kernel = net.reshape(weight, (*weight.shape[:2], *sliding.along_each_axis("kernel")))
        return spatial.convolve(net, x, sliding, kernel, bias, arguments(net.node)["groups"])

    return _sliding(net, x, convolve)


def _is_beyond_stock(node: Node) -> bool:
    sliding, examples = sliding_of(node), tensors_of(node)
    if not (sliding and examples and examples[0].is_floating_point()):
        return False
    lead = examples[0].shape[: -len(sliding.slides)]
    is_usual = len(sliding.slides) > 1 and len(lead) == 2 and isinstance(lead[1], int)
    return not is_usual or arguments(node)["ceil_mode"] or _absorbs_its_pad(node)


@converter(
    *AVERAGE_POOLS,
    *MAX_POOLS,
    when=_is_beyond_stock,
    covers="max_pool and avg_pool: 1-D, unbatched, dynamic channels, ceil_mode, or after a pad",
)
def pooling(net: Builder, x: Tensor | Unpadded, *_: Any, **__: Any) -> Tensor:
    kind = trt.PoolingType.MAX if net.node.target in MAX_POOLS else trt.PoolingType.AVERAGE

    if isinstance(x, Tensor) and (own := sliding_of(net.node)):
        for n in x.shape[-len(own.slides) :]:
            net.require(less(0, n), "a pooled axis must not be empty")

    def pool(x: Tensor, sliding: Sliding) -> Tensor:
        rank = len(sliding.slides)
        lead = x.shape[:-rank]
        net.require(less(0, lead[-1]), "there must be a channel")
        if len(lead) != 2 or isinstance(lead[1], Dim):  # TensorRT wants static channels.
            x = net.reshape(x, (prod(lead), 1, *x.shape[-rank:]))
        x = spatial.pool(net, x, sliding, kind)
        return net.reshape(x, (*lead, *x.shape[2:]))

    return _sliding(net, x, pool)


def _sliding(
    net: Builder, x: Tensor | Unpadded, layer: Callable[[Tensor, Sliding], Tensor]
) -> Tensor:
    if isinstance(x, Unpadded):
        x, sliding = x.tensor, folded_sliding(net.node.all_input_nodes[0], net.node)
    else:
        sliding = sliding_of(net.node)
    assert sliding is not None
    added = (1,) * (len(sliding.slides) == 1)
    result = layer(net.reshape(x, x.shape + added), sliding.at_least_2d())
    return net.reshape(result, result.shape[: x.rank])
