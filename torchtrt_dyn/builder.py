"""The primitives that converters are written in: a window and a rearrangement."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from ._compat import trt
from .dim import Dim, Size, always_equal
from .dtypes import TO_TENSORRT, carrier
from .layers import Layers
from .shape_tensors import ShapeTensors

MAX_RANK = 8

# What a window reads outside its tensor.
STRICT = trt.SampleMode.STRICT_BOUNDS
WRAP = trt.SampleMode.WRAP
CLAMP = trt.SampleMode.CLAMP
REFLECT = trt.SampleMode.REFLECT
FILL = trt.SampleMode.FILL


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor in the network that is being built."""

    itensor: trt.ITensor
    shape: tuple[Size, ...]
    dtype: torch.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)


class Builder:
    """What a converter builds with. Any size may be an `int` or a `Dim`."""

    def __init__(self, layers: Layers, sizes: ShapeTensors) -> None:
        self._layers = layers
        self._sizes = sizes

    def window(
        self,
        x: Tensor,
        *,
        size: Sequence[Size],
        start: Sequence[Size] | None = None,
        stride: Sequence[Size] | None = None,
        outside: trt.SampleMode = STRICT,
        fill: Size | float = 0,
    ) -> Tensor:
        """Along each axis, `result[i] = x[start + i * stride]` for `i` in `range(size)`."""
        origin, unit = (0,) * x.rank, (1,) * x.rank
        start = origin if start is None else start
        stride = unit if stride is None else stride
        for name, sizes in {"start": start, "size": size, "stride": stride}.items():
            if len(sizes) != x.rank:
                raise ValueError(f"{name}={sizes} needs one entry for each axis of {x.shape}")
        _check_shape(size)
        if _same(start, origin) and _same(size, x.shape) and _same(stride, unit):
            return x
        if _is_empty(size):
            outside = FILL  # Nothing is read, and only FILL accepts an empty input.

        arguments = {1: start, 2: size, 3: stride}
        inputs = {i: self._sizes.vector(s) for i, s in arguments.items() if _is_dynamic(s)}
        if outside == FILL:
            inputs[4] = self._scalar(fill, x.dtype)
        static = (origin if _is_dynamic(sizes) else tuple(sizes) for sizes in arguments.values())
        result = self._layers.add("slice", x.itensor, *static, inputs=inputs, mode=outside)
        return replace(x, itensor=result, shape=tuple(size))

    def reshape(
        self, x: Tensor, shape: Sequence[Size], then_permute: Sequence[int] | None = None
    ) -> Tensor:
        """`x.reshape(shape).permute(then_permute)`. Every size is spelled out: there is no -1."""
        _check_shape(shape)
        if then_permute is None and _same(shape, x.shape):
            return x
        order = tuple(range(len(shape)) if then_permute is None else then_permute)
        if sorted(order) != list(range(len(shape))):
            raise ValueError(
                f"then_permute={order} is not an order of the axes 0..{len(shape) - 1}"
            )

        result = self._layers.add(
            "shuffle",
            x.itensor,
            inputs={1: self._sizes.vector(shape)} if _is_dynamic(shape) else None,
            zero_is_placeholder=False,
            **({} if _is_dynamic(shape) else {"reshape_dims": tuple(shape)}),
            **({} if then_permute is None else {"second_transpose": order}),
        )
        return replace(x, itensor=result, shape=tuple(shape[axis] for axis in order))

    def _scalar(self, value: Size | float, dtype: torch.dtype) -> trt.ITensor:
        if isinstance(value, Dim):
            return self._layers.add(
                "cast", self._sizes.vector([value]), TO_TENSORRT[carrier(dtype)]
            )
        # Eager's own rounding and overflow rules for a Python number.
        rounded = torch.empty(1, dtype=dtype, device="cpu").fill_(value)
        return self._layers.constant(rounded.to(carrier(dtype)))


def _check_shape(shape: Sequence[Size]) -> None:
    if len(shape) > MAX_RANK:
        raise ValueError(f"{tuple(shape)} has {len(shape)} axes, and TensorRT holds {MAX_RANK}")
    if any(isinstance(n, int) and n < 0 for n in shape):
        raise ValueError(f"{tuple(shape)} has a negative size")


def _same(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(always_equal, a, b))


def _is_dynamic(sizes: Sequence[Size]) -> bool:
    return any(isinstance(n, Dim) for n in sizes)


def _is_empty(shape: Sequence[Size]) -> bool:
    return any(always_equal(n, 0) for n in shape)
