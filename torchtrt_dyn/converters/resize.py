"""Interpolation."""

from collections.abc import Sequence
from fractions import Fraction
from math import prod

import numpy as np
import sympy
import torch

from .._compat import FloorDiv, Mod, PythonMod, trt
from ..dispatch.registry import converter
from ..graph.nodes import expression_of, tensors_of
from ..network import rounding, spatial
from ..network.builder import Builder
from ..network.tensor import Op, Tensor, Unary
from ..shapes.dim import Size, at_most, equal, less, maximum
from ..shapes.judge import always_holds
from ..shapes.real import FLOOR, Real

aten = torch.ops.aten
Mode = trt.InterpolationMode
Grid = trt.ResizeCoordinateTransformation

_CUBIC_COEFFICIENT = -0.75


@converter(
    aten.upsample_nearest1d.vec,
    aten.upsample_nearest2d.vec,
    aten.upsample_nearest3d.vec,
    covers="interpolate (nearest)",
)
def nearest(
    net: Builder, x: Tensor, output_size: Sequence[Size] | None, factors: Sequence[float] | None
) -> Tensor:
    return _resize(net, x, output_size, factors, Mode.NEAREST, Grid.ASYMMETRIC)


@converter(
    aten._upsample_nearest_exact1d.vec,
    aten._upsample_nearest_exact2d.vec,
    aten._upsample_nearest_exact3d.vec,
    covers="interpolate (nearest-exact)",
)
def nearest_exact(
    net: Builder, x: Tensor, output_size: Sequence[Size] | None, factors: Sequence[float] | None
) -> Tensor:
    return _resize(net, x, output_size, factors, Mode.NEAREST, Grid.HALF_PIXEL)


@converter(
    aten.upsample_linear1d.vec,
    aten.upsample_bilinear2d.vec,
    aten.upsample_trilinear3d.vec,
    aten.upsample_bicubic2d.vec,
    covers="interpolate (linear, cubic)",
)
def smooth(
    net: Builder,
    x: Tensor,
    output_size: Sequence[Size] | None,
    align_corners: bool,
    factors: Sequence[float] | None,
) -> Tensor:
    mode = Mode.CUBIC if net.node.target is aten.upsample_bicubic2d.vec else Mode.LINEAR
    grid = Grid.ALIGN_CORNERS if align_corners else Grid.HALF_PIXEL
    return _resize(net, x, output_size, factors, mode, grid)


def _resize(
    net: Builder,
    x: Tensor,
    sizes: Sequence[Size] | None,
    factors: Sequence[float] | None,
    mode: trt.InterpolationMode,
    grid: trt.ResizeCoordinateTransformation,
) -> Tensor:
    sizes, dtype = output_sizes(net, x, sizes, factors), x.dtype
    scaled = list(zip(x.shape[2:], factors, strict=True)) if factors else []
    # TensorRT steps by the ratio of the lengths. PyTorch steps by the factor, where it has one.
    steps_agree = grid == Grid.ALIGN_CORNERS or all(_is_whole(*pair) for pair in scaled)
    # TensorRT's layer takes up to ten kernels for a volume, where the gathers fuse into one.
    if steps_agree and x.rank < 5 and _builder_can_resize(net, x):
        tie = "HALF_UP" if grid == Grid.HALF_PIXEL else "FLOOR"
        return spatial.resize(
            net,
            x,
            (*x.shape[:2], *sizes),
            resize_mode=mode,
            coordinate_transformation=grid,
            nearest_rounding=getattr(trt.ResizeRoundMode, tie),
            cubic_coeff=_CUBIC_COEFFICIENT,
        )
    x = x if mode == Mode.NEAREST else net.cast(x, torch.float32)
    # CUDA's "nearest" copies an image that keeps both of its sizes, whatever the factors are.
    is_copy = prod(map(equal, sizes, x.shape[2:])) if x.rank == 4 else 0
    for axis, size in enumerate(sizes, start=2):
        factor = factors[axis - 2] if factors else None
        x = _resample(net, x, axis, size, factor, mode, grid, is_copy)
    return net.cast(x, dtype)


def _builder_can_resize(net: Builder, x: Tensor) -> bool:
    """Not if the batch or the channel count may be negative, or looks so to the builder."""
    (example,) = tensors_of(net.node)
    looks_negative = any(map(_subtracts_a_quotient, example.shape[:2]))
    return not looks_negative and all(always_holds(at_most(0, n)) for n in x.shape[:2])


def _subtracts_a_quotient(size: int | torch.SymInt) -> bool:
    expr = expression_of(size)
    subtracted = (term for term in expr.atoms(sympy.Mul) if term.could_extract_minus_sign())
    return expr.has(Mod, PythonMod) or any(term.has(FloorDiv) for term in subtracted)


def output_sizes(
    net: Builder, x: Tensor, sizes: Sequence[Size] | None, factors: Sequence[float] | None
) -> list[Size]:
    scaled = zip(x.shape[2:], factors or (), strict=False)
    sizes = sizes or [rounding.to_integer(net, Real(np.multiply, pair), FLOOR) for pair in scaled]
    for n in (*x.shape[1:], *sizes):
        net.require(less(0, n), "the input's and the output's sizes must be positive")
    # The builder fails if a size that the assertion refuses is negative at an end of the profile.
    return [n if always_holds(less(0, n)) else maximum(n, 1) for n in sizes]


def _is_whole(n: Size, factor: float) -> bool:
    top, bottom = Fraction(factor).limit_denominator(1000).as_integer_ratio()
    return top / bottom == factor and always_holds(equal(n % bottom, 0))


def _resample(
    net: Builder,
    x: Tensor,
    axis: int,
    size: Size,
    factor: float | None,
    mode: trt.InterpolationMode,
    grid: trt.ResizeCoordinateTransformation,
    is_copy: Size,
) -> Tensor:
    """One axis, by gathering each output's neighbours."""
    n, centre = x.shape[axis], 0.5 if grid == Grid.HALF_PIXEL else 0.0
    ignores_factor = equal(size, n) if mode == Mode.LINEAR else 0
    if net.node.target is aten.upsample_nearest2d.vec:
        ignores_factor = is_copy
    step = _step(net, n, size, factor, ignores_factor, grid)
    at = (net.arange(size, torch.float32) + centre) * step

    def read(positions: Tensor) -> Tensor:
        return net.gather(x, axis, net.clamp(net.cast(positions, torch.int32), 0, n - 1))

    if mode == Mode.NEAREST:
        return read(at)
    at = net.combine(Op.MAX, at - centre, 0) if mode == Mode.LINEAR else at - centre
    below = net.unary(Unary.FLOOR, at)
    t = net.reshape(at - below, (size, *[1] * (x.rank - axis - 1)))
    weights = {0: 1 - t, 1: t} if mode == Mode.LINEAR else _cubic_weights(t)
    first, *others = (read(below + offset) * weight for offset, weight in weights.items())
    return sum(others, first)


def _step(
    net: Builder,
    n: Size,
    size: Size,
    factor: float | None,
    ignores: Size,
    grid: trt.ResizeCoordinateTransformation,
) -> Tensor | float:
    """How far apart two outputs lie in the input."""
    if grid == Grid.ALIGN_CORNERS:
        return _ratio(net, n - 1, maximum(size - 1, 1))
    if factor is None:
        return _ratio(net, n, size)
    if always_holds(1 - ignores):
        return 1 / factor
    return net.where(net.scalar(ignores, torch.bool), _ratio(net, n, size), 1 / factor)


def _ratio(net: Builder, a: Size, b: Size) -> Tensor:
    return net.scalar(Real(np.divide, (a, b)), torch.float32)


def _cubic_weights(t: Tensor) -> dict[int, Tensor]:
    a = _CUBIC_COEFFICIENT
    near = {0: cubic_near(t, a), 1: cubic_near(1 - t, a)}
    return near | {-1: cubic_far(t + 1, a), 2: cubic_far(2 - t, a)}


def cubic_near(d: Tensor, a: float) -> Tensor:
    """Keys's kernel at a distance of up to 1."""
    return ((a + 2) * d - (a + 3)) * d * d + 1


def cubic_far(d: Tensor, a: float) -> Tensor:
    """Keys's kernel at a distance from 1 to 2."""
    return (((d - 5) * d + 8) * d - 4) * a
