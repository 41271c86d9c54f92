"""Convolution, pooling, normalization, matrix products and attention."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ....errors import NotVerifiedError
from .base import Layer, axes_in, evaluates, in_float32, require


def _explicit_padding(layer: Layer) -> list[int]:
    """The layer's padding, ordered for `F.pad`."""
    layer.choose(layer.padding_mode, {"EXPLICIT_ROUND_DOWN": None})
    pairs = list(zip(layer.pre_padding, layer.post_padding, strict=True))
    return [amount for pair in reversed(pairs) for amount in pair]


def _padding(layer: Layer, x: Tensor, reaches: Sequence[int]) -> list[int]:
    """By the formulas that TensorRT documents for `PaddingMode`."""
    if layer.padding_mode.name not in ("SAME_UPPER", "SAME_LOWER"):
        return _explicit_padding(layer)
    padding: list[int] = []
    for n, stride, reach in zip(x.shape[2:], layer.stride_nd, reaches, strict=True):
        total = (n - 1) // stride * stride + reach - n
        if total < 0:
            raise NotVerifiedError(f"TensorRT does not document a negative SAME, in {layer.name}")
        before = (total + (layer.padding_mode.name == "SAME_LOWER")) // 2
        padding[:0] = before, total - before
    return padding


def _kernel_and_bias(
    layer: Layer, kernel: Tensor | None, bias: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    kernel = layer.read_weights("kernel", "KERNEL") if kernel is None else kernel
    bias = layer.read_weights("bias", "BIAS") if bias is None else bias
    assert kernel is not None
    return kernel.float(), None if bias is None else bias.float().flatten()


@evaluates("CONVOLUTION")
@in_float32
def convolution(
    layer: Layer, x: Tensor, kernel: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    kernel, bias = _kernel_and_bias(layer, kernel, bias)
    kernel = kernel.reshape(layer.num_output_maps, -1, *layer.kernel_size_nd)
    convolve = F.conv2d if x.ndim == 4 else F.conv3d
    stride, dilation = tuple(layer.stride_nd), tuple(layer.dilation_nd)
    reaches = [(k - 1) * d + 1 for k, d in zip(layer.kernel_size_nd, dilation, strict=True)]
    x = F.pad(x, _padding(layer, x, reaches))
    return convolve(x, kernel, bias, stride, 0, dilation, layer.num_groups)


@evaluates("DECONVOLUTION")
@in_float32
def deconvolution(
    layer: Layer, x: Tensor, kernel: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    kernel, bias = _kernel_and_bias(layer, kernel, bias)
    kernel = kernel.reshape(x.shape[1], -1, *layer.kernel_size_nd)
    convolve = F.conv_transpose2d if x.ndim == 4 else F.conv_transpose3d
    stride, dilation = tuple(layer.stride_nd), tuple(layer.dilation_nd)
    full = convolve(x, kernel, None, stride, 0, 0, layer.num_groups, dilation)
    cropped = F.pad(full, [-amount for amount in _explicit_padding(layer)])
    return cropped if bias is None else cropped + bias.reshape(-1, *[1] * (x.ndim - 2))


@evaluates("POOLING")
@in_float32
def pooling(layer: Layer, x: Tensor) -> Tensor:
    window = tuple(layer.window_size_nd)
    padding = _padding(layer, x, window)
    within = tuple(range(-len(window), 0))

    def windows(x: Tensor, outside: float) -> Tensor:
        x = F.pad(x, padding, value=outside)
        for size, stride in zip(window, layer.stride_nd, strict=True):
            x = x.unfold(-len(window), size, stride)
        return x

    if layer.choose(layer.type, {"MAX": True, "AVERAGE": False}):
        return windows(x, -torch.inf).amax(within)
    if layer.average_count_excludes_padding:
        return windows(x, 0).sum(within) / windows(torch.ones_like(x), 0).sum(within)
    return windows(x, 0).mean(within)


@evaluates("SCALE")
@in_float32
def scale(layer: Layer, x: Tensor) -> Tensor:
    trailing = x.shape[layer.channel_axis :]
    per_channel = (-1, *[1] * (len(trailing) - 1))
    shape = layer.choose(
        layer.mode, {"UNIFORM": (), "CHANNEL": per_channel, "ELEMENTWISE": trailing}
    )
    for name, apply in (("scale", torch.mul), ("shift", torch.add), ("power", torch.pow)):
        if (weights := layer.read_weights(name, name.upper())) is not None:
            x = apply(x, weights.float().reshape(shape))
    return x


@evaluates("NORMALIZATION")
@in_float32
def normalization(layer: Layer, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    groups, axes = layer.num_groups, axes_in(layer.axes)
    if groups == 1:
        variance, mean = torch.var_mean(x, axes, correction=0, keepdim=True)
        return (x - mean) / variance.add(layer.epsilon).sqrt() * scale + bias
    # Scale and bias are given either per group or per channel.
    scale, bias = (t.repeat_interleave(x.shape[1] // t.shape[1], 1) for t in (scale, bias))
    return torch.group_norm(x, groups, eps=layer.epsilon) * scale + bias


@evaluates("SOFTMAX")
@in_float32
def softmax(layer: Layer, x: Tensor) -> Tensor:
    (axis,) = axes_in(layer.axes)
    return x.softmax(axis)


@evaluates("MATRIX_MULTIPLY")
@in_float32
def matrix_multiply(layer: Layer, a: Tensor, b: Tensor) -> Tensor:
    left, right = layer.op0.name, layer.op1.name
    a = a.mT if left == "TRANSPOSE" else a.unsqueeze(-2) if left == "VECTOR" else a
    b = b.mT if right == "TRANSPOSE" else b.unsqueeze(-1) if right == "VECTOR" else b
    require(a.ndim == b.ndim, f"rank {a.ndim} meets rank {b.ndim}")
    return (a @ b).squeeze([axis for axis, op in ((-2, left), (-1, right)) if op == "VECTOR"])


@evaluates("EINSUM")
@in_float32
def einsum(layer: Layer, *operands: Tensor) -> Tensor:
    return torch.einsum(layer.equation, *operands)


@evaluates("ATTENTION_INPUT")
@in_float32
def attention(
    layer: Layer,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *more: Tensor | None,
) -> Tensor:
    settings = layer.attention
    layer.choose(settings.norm_op, {"SOFTMAX": None})
    forms = [getattr(settings, f"{name}_form", None) for name in ("query", "key_value")]
    lengths = [getattr(settings, f"{name}_lengths", None) for name in ("query", "key_value")]
    if any(x is not None for x in (*more, *lengths)) or any(x and x.value for x in forms):
        raise NotVerifiedError(f"the CPU evaluation lacks ragged attention, in {layer.name}")
    rows, columns = query.shape[-2], key.shape[-2]
    kind = settings.causal_kind.name if hasattr(settings, "causal_kind") else None
    if mask is not None and (kind not in (None, "NONE") or settings.causal):
        raise NotVerifiedError(
            f"the CPU evaluation lacks a causal mask beside another: {layer.name}"
        )
    if kind == "LOWER_RIGHT":
        mask = torch.ones(rows, columns, dtype=torch.bool).tril(columns - rows)
    elif kind == "UPPER_LEFT" or (kind is None and settings.causal):
        mask = torch.ones(rows, columns, dtype=torch.bool).tril()
    key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = query @ key.mT
    if mask is not None:
        scores = scores.where(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask
    # TensorRT does not say what a row with no key gives. This is the worst: NaN.
    return scores.softmax(-1) @ value


@evaluates("ATTENTION_OUTPUT")
def attention_output(layer: Layer, result: Tensor, *more: Tensor | None) -> Tensor:
    """TensorRT splits attention into two layers. The first has all the operands."""
    if any(extra is not None for extra in more):
        raise NotVerifiedError(f"the CPU evaluation lacks fp8 attention, in {layer.name}")
    return result
