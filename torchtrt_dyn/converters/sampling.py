"""Reading an image or a volume between its pixels, at places that a tensor gives."""

from collections.abc import Sequence

import torch

from .._compat import TORCHVISION, trt
from ..dispatch.registry import converter
from ..network import spatial
from ..network.builder import CLAMP, FILL, REFLECT, Builder, with_axis
from ..network.tensor import Tensor
from ..shapes.dim import Size, less, maximum
from .promotion import computing

aten = torch.ops.aten
Mode = trt.InterpolationMode


@computing(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default, covers="grid_sample")
def grid_sample(
    net: Builder, x: Tensor, grid: Tensor, mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    for n in x.shape[2:]:
        net.require(less(0, n), "a sampled axis must not be empty")
    return spatial.sample(
        net,
        x,
        net.cast(grid, x.dtype),
        interpolation_mode=(Mode.LINEAR, Mode.NEAREST, Mode.CUBIC)[mode],
        sample_mode=(FILL, CLAMP, REFLECT)[padding_mode],
        align_corners=align_corners,
    )


@computing(aten.affine_grid_generator.default, covers="affine_grid")
def affine_grid(net: Builder, theta: Tensor, size: Sequence[Size], align_corners: bool) -> Tensor:
    lengths, (batch, rank, _) = size[2:], theta.shape
    theta = net.cast(theta, torch.float32)

    def column(index: int) -> Tensor:
        return net.reshape(net.along(theta, 2, index, 1), (batch, *[1] * len(lengths), rank))

    grid = column(len(lengths))
    for index, n in enumerate(reversed(lengths)):
        span = maximum(n - 1, 1) if align_corners else n
        line = (net.arange(n, torch.float32) * 2 - (n - 1)) / span
        grid = grid + column(index) * net.reshape(line, (n, *[1] * (index + 1)))
    return grid


def deform_conv2d(
    net: Builder,
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor,
    bias: Tensor,
    *steps: int,
) -> Tensor:
    """Each tap of the kernel samples the image. What is left is a matrix product."""
    stride, padding, dilation = steps[0:2], steps[2:4], steps[4:6]
    groups, offset_groups, use_mask = steps[6:]
    (batch, c, *image), (out, _, *kernel), places = x.shape, weight.shape, offset.shape[2:]
    stack, taps, count = batch * offset_groups, kernel[0] * kernel[1], places[0] * places[1]
    offset = net.reshape(net.cast(offset, torch.float32), (stack, *kernel, 2, *places))

    def coordinate(axis: int) -> Tensor:
        strides = with_axis(with_axis((0,) * 6, 1 + axis, dilation[axis]), 4 + axis, stride[axis])
        regular = net.iota((1, *kernel, 1, *places), strides, -padding[axis])
        at = net.cast(regular, torch.float32) + net.along(offset, 3, axis, 1)
        return net.reshape((2 * at + 1) / image[axis] - 1, (stack, taps, count, 1))

    images = net.reshape(net.cast(x, torch.float32), (stack, c // offset_groups, *image))
    samples = grid_sample(net, images, net.concat([coordinate(1), coordinate(0)], 3), 0, 0, False)
    samples = net.cast(samples, x.dtype)
    if use_mask:
        samples = samples * net.reshape(mask, (stack, 1, taps, count))
    depth = c // groups * taps
    result = net.matmul(
        net.reshape(weight, (groups, out // groups, depth)),
        net.reshape(samples, (batch, groups, depth, count)),
    )
    return net.reshape(result, (batch, out, *places)) + net.reshape(bias, (out, 1, 1))


if TORCHVISION:
    converter(TORCHVISION.deform_conv2d.default, covers="torchvision.ops.deform_conv2d")(
        deform_conv2d
    )
