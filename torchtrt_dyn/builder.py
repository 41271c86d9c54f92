"""The primitives that converters are written in. Most need only a window and a rearrangement."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ._compat import trt
from .calculator import Calculator
from .dim import Dim, Size, always_equal, clamp
from .nodes import operator_name
from .sliding import Window
from .sweep import always_holds
from .tensor import Number, Tensor

MAX_RANK = 8

# What a window reads outside its tensor.
STRICT = trt.SampleMode.STRICT_BOUNDS
WRAP = trt.SampleMode.WRAP
CLAMP = trt.SampleMode.CLAMP
REFLECT = trt.SampleMode.REFLECT
FILL = trt.SampleMode.FILL


class Builder(Calculator):
    """What a converter builds with. Any size may be an `int` or a `Dim`."""

    def window(
        self,
        x: Tensor,
        *,
        size: Sequence[Size],
        start: Sequence[Size] | None = None,
        stride: Sequence[Size] | None = None,
        outside: trt.SampleMode = STRICT,
        fill: Number = 0,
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
            # Nothing is read, and only FILL accepts an empty input.
            start, stride, outside = origin, unit, FILL

        arguments = {1: start, 2: size, 3: stride}
        inputs = {i: self._sizes.vector(s) for i, s in arguments.items() if _is_dynamic(s)}
        if outside == FILL:
            inputs[4] = self.scalar(fill, x.dtype, rank=1).itensor
        static = (origin if _is_dynamic(sizes) else tuple(sizes) for sizes in arguments.values())
        result = self._layers.add("slice", x.itensor, *static, inputs=inputs, mode=outside)
        return replace(x, itensor=result, shape=tuple(size))

    def along(
        self,
        x: Tensor,
        axis: int,
        start: Size,
        size: Size,
        stride: Size = 1,
        outside: trt.SampleMode = STRICT,
    ) -> Tensor:
        """A window along one axis."""
        return self.window(
            x,
            start=with_axis((0,) * x.rank, axis, start),
            size=with_axis(x.shape, axis, size),
            stride=with_axis((1,) * x.rank, axis, stride),
            outside=outside,
        )

    def broadcast(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        x = self.with_rank(x, len(shape))
        # An axis of length 1 stands still, also where only the run shows that it is 1.
        pairs = zip(x.shape, shape, strict=True)
        stride = [1 if always_equal(n, m) else clamp(n - 1, 0, 1) for n, m in pairs]
        return self.window(x, size=shape, stride=stride)

    def reshape(
        self, x: Tensor, shape: Sequence[Size], then_permute: Sequence[int] | None = None
    ) -> Tensor:
        """`x.reshape(shape).permute(then_permute)`. Every size is spelled out: there is no -1."""
        _check_shape(shape)
        axes = tuple(range(len(shape)))
        order = axes if then_permute is None else tuple(then_permute)
        if tuple(sorted(order)) != axes:
            raise ValueError(
                f"then_permute={order} is not an order of the axes 0..{len(shape) - 1}"
            )
        settings: dict[str, object] = {} if order == axes else {"second_transpose": order}
        inputs = {}
        if _same(shape, x.shape):
            if not settings:
                return x
        elif _is_dynamic(shape):
            inputs[1] = self._sizes.vector(shape)
        else:
            settings["reshape_dims"] = tuple(shape)
        result = self._layers.add(
            "shuffle", x.itensor, inputs=inputs, zero_is_placeholder=False, **settings
        )
        return replace(x, itensor=result, shape=tuple(shape[axis] for axis in order))

    def permute(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return self.reshape(x, x.shape, then_permute=[axis % x.rank for axis in order])

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        first, axis = parts[0], axis % parts[0].rank
        if len(parts) == 1:
            return first
        result = self._layers.add("concatenation", [part.itensor for part in parts], axis=axis)
        length = sum(part.shape[axis] for part in parts)
        return replace(first, itensor=result, shape=with_axis(first.shape, axis, length))

    def gather(self, x: Tensor, axis: int, positions: Tensor) -> Tensor:
        """The axes of `positions` take the place of `axis`. No position may be negative."""
        axis %= x.rank
        shape = with_axis(x.shape, axis, *positions.shape)
        _check_shape(shape)
        result = self._layers.add("gather", x.itensor, positions.itensor, axis)
        return replace(x, itensor=result, shape=shape)

    def gather_elements(self, x: Tensor, axis: int, positions: Tensor) -> Tensor:
        """`torch.gather`."""
        result = self._layers.add(
            "gather_v2", x.itensor, positions.itensor, trt.GatherMode.ELEMENT, axis=axis % x.rank
        )
        return replace(x, itensor=result, shape=positions.shape)

    def resize(self, x: Tensor, shape: Sequence[Size], **settings: object) -> Tensor:
        """An IResizeLayer with the given attributes."""
        inputs = {1: self._sizes.vector(shape)} if _is_dynamic(shape) else {}
        static = {} if inputs else {"shape": tuple(shape)}
        result = self._layers.add("resize", x.itensor, inputs=inputs, **static, **settings)
        return replace(x, itensor=result, shape=tuple(shape))

    def convolve(
        self, x: Tensor, window: Window, kernel: Tensor, bias: Tensor | None, groups: int
    ) -> Tensor:
        weights = {
            i: self.cast(w, x.dtype).itensor for i, w in ((1, kernel), (2, bias)) if w is not None
        }
        return self._slide(
            "convolution_nd",
            replace(x, shape=with_axis(x.shape, 1, kernel.shape[0])),
            window,
            (kernel.shape[0], kernel.shape[2:], trt.Weights()),
            inputs=weights,
            dilation_nd=window.along_each_axis("dilation"),
            num_groups=groups,
        )

    def pool(self, x: Tensor, window: Window, kind: trt.PoolingType) -> Tensor:
        return self._slide(
            "pooling_nd",
            x,
            window,
            (kind, window.along_each_axis("kernel")),
            average_count_excludes_padding=window.outside is None,
        )

    def _slide(
        self, kind: str, x: Tensor, window: Window, args: Sequence[object], **settings: Any
    ) -> Tensor:
        result = self._layers.add(
            kind,
            x.itensor,
            *args,
            stride_nd=window.along_each_axis("stride"),
            pre_padding=window.along_each_axis("before"),
            post_padding=window.along_each_axis("after"),
            padding_mode=window.mode,
            **settings,
        )
        return replace(x, itensor=result, shape=(*x.shape[:2], *window.counts(x.shape[2:])))

    def require(self, condition: Size, message: str) -> None:
        """Make the engine raise unless `condition` holds. It is free where the ranges prove it."""
        if always_equal(condition, 0):
            raise ValueError(message)
        if not always_holds(condition):
            holds = self._layers.add("cast", self._sizes.vector([condition]), trt.DataType.BOOL)
            self._layers.assertion(holds, f"{operator_name(self.node.target)}: {message}")


def with_axis(shape: Sequence[Size], axis: int, *sizes: Size) -> tuple[Size, ...]:
    """`shape` with `sizes` in the place of one axis."""
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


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
