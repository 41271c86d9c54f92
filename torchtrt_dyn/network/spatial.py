"""Layers that work on images: resize, convolution and pooling."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._compat import trt
from ..shapes.dim import Dim, Size
from ..shapes.sliding import Sliding
from .builder import Builder, with_axis
from .tensor import Tensor


def resize(net: Builder, x: Tensor, shape: Sequence[Size], **settings: object) -> Tensor:
    """An IResizeLayer with the given attributes."""
    inputs = {1: net.sizes.vector(shape)} if any(isinstance(n, Dim) for n in shape) else {}
    static = {} if inputs else {"shape": tuple(shape)}
    result = net.layers.add("resize", x.itensor, inputs=inputs, **static, **settings)
    return replace(x, itensor=result, shape=tuple(shape))


def convolve(
    net: Builder, x: Tensor, sliding: Sliding, kernel: Tensor, bias: Tensor | None, groups: int
) -> Tensor:
    weights = {
        i: net.cast(w, x.dtype).itensor for i, w in ((1, kernel), (2, bias)) if w is not None
    }
    return _slide(
        net,
        "convolution_nd",
        replace(x, shape=with_axis(x.shape, 1, kernel.shape[0])),
        sliding,
        (kernel.shape[0], kernel.shape[2:], trt.Weights()),
        inputs=weights,
        dilation_nd=sliding.along_each_axis("dilation"),
        num_groups=groups,
    )


def pool(net: Builder, x: Tensor, sliding: Sliding, kind: trt.PoolingType) -> Tensor:
    return _slide(
        net,
        "pooling_nd",
        x,
        sliding,
        (kind, sliding.along_each_axis("kernel")),
        average_count_excludes_padding=sliding.outside is None,
    )


def _slide(
    net: Builder, kind: str, x: Tensor, sliding: Sliding, args: Sequence[object], **settings: Any
) -> Tensor:
    result = net.layers.add(
        kind,
        x.itensor,
        *args,
        stride_nd=sliding.along_each_axis("stride"),
        pre_padding=sliding.along_each_axis("before"),
        post_padding=sliding.along_each_axis("after"),
        padding_mode=sliding.mode,
        **settings,
    )
    return replace(x, itensor=result, shape=(*x.shape[:2], *sliding.counts(x.shape[2:])))


def deconvolve(
    net: Builder, x: Tensor, kernel: Tensor, strides: Sequence[int], groups: int
) -> Tensor:
    """A transposed convolution with no padding and no bias."""
    if x.rank == 3:
        image = deconvolve(
            net, net.unsqueeze(x, 3), net.unsqueeze(kernel, 3), (*strides, 1), groups
        )
        return net.reshape(image, image.shape[:3])
    channels, reaches = kernel.shape[1] * groups, kernel.shape[2:]
    result = net.layers.add(
        "deconvolution_nd",
        *(x.itensor, channels, reaches, trt.Weights()),
        inputs={1: net.cast(kernel, x.dtype).itensor},
        stride_nd=tuple(strides),
        num_groups=groups,
    )
    lengths = ((n - 1) * s + k for n, s, k in zip(x.shape[2:], strides, reaches, strict=True))
    return replace(x, itensor=result, shape=(x.shape[0], channels, *lengths))


def sample(net: Builder, x: Tensor, grid: Tensor, **settings: Any) -> Tensor:
    """An IGridSampleLayer with the given attributes."""
    result = net.layers.add("grid_sample", x.itensor, grid.itensor, **settings)
    return replace(x, itensor=result, shape=(*x.shape[:2], *grid.shape[1:-1]))
