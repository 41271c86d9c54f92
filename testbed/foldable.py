"""Pads that a convolution or pooling can do by itself, each beside the same model with no pad."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F

from .rows import DEVICE, Case, case

EXPLICIT, UPPER, LOWER = "EXPLICIT_ROUND_DOWN", "SAME_UPPER", "SAME_LOWER"
SIGNAL, IMAGE, VIDEO = "b,4,t", "b,4,h,w", "b,4,d,h,w"


class Fold(NamedTuple):
    name: str
    padded: Case
    bare: Case
    mode: str


def convolve(*size, groups=1, **options):
    generator = torch.Generator().manual_seed(0)
    weight = (torch.randn(4, 4 // groups, *size, generator=generator) / 4).to(DEVICE)
    bias = torch.randn(4, generator=generator).to(DEVICE)
    function = [F.conv1d, F.conv2d, F.conv3d][len(size) - 1]
    return lambda x: function(x, weight.to(x), bias.to(x), groups=groups, **options)


def by_integers(n, k, s):
    return torch.sym_max(((n + s - 1) // s - 1) * s + k - n, 0)


def by_ceil(n, k, s):
    return max((math.ceil(n / s) - 1) * s + k - n, 0)


def by_remainder(n, k, s):
    return k - 1 - (n - 1) % s


def same(x, k, s, total=by_integers, axes=2, lower=False, value=0):
    amounts = []
    for n in reversed(x.shape[-axes:]):
        half = total(n, k, s) // 2
        amounts += [half, total(n, k, s) - half][:: -1 if lower else 1]
    return F.pad(x, amounts, value=value)


def fold(name, x, pad, slide, mode=EXPLICIT, first=lambda x: x, tolerance=1e-5):
    padded = case(name, lambda x: slide(pad(first(x))), x, tolerance=tolerance)
    return Fold(name, padded, case(name, lambda x: slide(first(x)), x), mode)


def by(*amounts, value=0):
    return lambda x: F.pad(x, amounts, value=value)


def same_for(*arguments, **options):
    return lambda x: same(x, *arguments, **options)


STRIDED = convolve(3, 3, stride=2)
FOLDABLE = [
    fold("causal 1d", SIGNAL, by(4, 0), convolve(3, dilation=2)),
    fold("between 1d convolutions", SIGNAL, by(2, 0), convolve(3), first=convolve(3)),
    fold("unbatched 1d", "4,t", by(1, 2), convolve(3)),
    fold("asymmetric 2d", IMAGE, by(0, 1, 2, 0), convolve(3, 3, stride=2, padding=1)),
    fold("causal 3d", VIDEO, by(1, 1, 1, 1, 2, 0), convolve(3, 3, 3)),
    fold("two pads", VIDEO, lambda x: by(1, 1)(by(0, 0, 0, 0, 2, 0)(x)), convolve(3, 1, 3)),
    fold("to a multiple", IMAGE, lambda x: by(0, -x.shape[3] % 4)(x), convolve(4, 4, stride=4)),
    fold("causal and whole", SIGNAL, lambda x: by(2, -x.shape[2] % 2)(x), convolve(4, stride=2)),
    fold("same at stride 1", IMAGE, same_for(4, 1, by_ceil), convolve(4, 4)),
    fold("same by integers", IMAGE, same_for(3, 2), STRIDED, UPPER),
    fold("same by ceil", IMAGE, same_for(3, 2, by_ceil), STRIDED, UPPER, convolve(3, 3, padding=1)),
    fold("same by remainder", IMAGE, same_for(5, 3, by_remainder), convolve(5, 5, stride=3), UPPER),
    fold("same lower", IMAGE, same_for(3, 2, lower=True), STRIDED, LOWER),
    fold("same depthwise", IMAGE, same_for(5, 2), convolve(5, 5, stride=2, groups=4), UPPER),
    fold("same dilated", IMAGE, same_for(5, 2), convolve(3, 3, stride=2, dilation=2), UPPER),
    fold("same half", f"{IMAGE}:half", same_for(3, 2), STRIDED, UPPER, tolerance=1e-2),
    fold("same 1d", SIGNAL, same_for(7, 2, axes=1), convolve(7, stride=2), UPPER),
    fold("same 3d", VIDEO, same_for(3, 2, axes=3), convolve(3, 3, 3, stride=2), UPPER),
    fold("average 1d", SIGNAL, by(2, 0), lambda x: F.avg_pool1d(x, 3, 1)),
    fold("average 2d", IMAGE, by(0, 1, 1, 0), lambda x: F.avg_pool2d(x, 3, 2, 1)),
    fold("average 3d", VIDEO, by(0, 0, 0, 0, 1, 0), lambda x: F.avg_pool3d(x, 2)),
    fold("average same", IMAGE, same_for(3, 2), lambda x: F.avg_pool2d(x, 3, 2), UPPER),
    fold("max 1d", SIGNAL, by(2, 1, value=-math.inf), lambda x: F.max_pool1d(x, 3, 2)),
    fold("max 2d", IMAGE, by(0, 1, 0, 1, value=-math.inf), lambda x: F.max_pool2d(x, 3, 2)),
    fold("max 3d", VIDEO, by(0, 1, 0, 0, 1, 0, value=-math.inf), lambda x: F.max_pool3d(x, 2)),
    fold(
        "max same",
        IMAGE,
        same_for(3, 2, by_ceil, value=-math.inf),
        lambda x: F.max_pool2d(x, 3, 2),
        UPPER,
    ),
]
