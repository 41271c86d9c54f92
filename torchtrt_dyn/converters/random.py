"""TensorRT's two random operators. Stock's converters draw once, and keep that as a constant."""

from collections.abc import Sequence

import torch

from .._compat import trt
from ..dispatch.registry import converter
from ..graph.nodes import result_dtype
from ..network.builder import Builder
from ..network.tensor import Tensor
from ..shapes.dim import Size

aten = torch.ops.aten


def _filled(net: Builder, size: Sequence[Size], kind: trt.FillOperation) -> Tensor:
    shape = list(size) or [1]
    inputs = {0: net.sizes.vector(shape)}
    result = net.layers.add("fill", (1,) * len(shape), kind, trt.DataType.FLOAT, inputs=inputs)
    return net.reshape(net.tensor(result, shape, torch.float32), size)


@converter(aten.rand.default, covers="rand")
def rand(net: Builder, size: Sequence[Size], **_: object) -> Tensor:
    """PyTorch never draws 1, and TensorRT does not say whether it does."""
    values = net.minimum(_filled(net, size, trt.FillOperation.RANDOM_UNIFORM), 1 - 2**-24)
    return net.cast(values, result_dtype(net.node))


@converter(aten.randn.default, covers="randn")
def randn(net: Builder, size: Sequence[Size], **_: object) -> Tensor:
    return net.cast(_filled(net, size, trt.FillOperation.RANDOM_NORMAL), result_dtype(net.node))
