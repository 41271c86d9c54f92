"""Trading channels for blocks of pixels, in every order and layout."""

from collections.abc import Mapping, Sequence
from math import prod

from torch import Tensor

from .arguments import check_shape, choice, is_channels_last, positive, require


def depth_to_space(x: Tensor, block_size: int, mode: str = "DCR", layout: str = "NCHW") -> Tensor:
    """ONNX's DepthToSpace. TensorFlow's order is "DCR", and `pixel_shuffle`'s is "CRD"."""
    r, (deep, wide) = positive("block_size", block_size), _spellings(mode, layout)
    n, c, h, w = _sizes(x, layout)
    require(c % r**2 == 0, lambda: f"the square of block_size={r} must divide the {c} channels")
    return _rearrange(x, deep, wide, {"n": n, "c": c // r**2, "h": h, "w": w, "i": r, "j": r})


def space_to_depth(x: Tensor, block_size: int, mode: str = "DCR", layout: str = "NCHW") -> Tensor:
    """The inverse of `depth_to_space`. ONNX's and TensorFlow's order is "DCR"."""
    r, (deep, wide) = positive("block_size", block_size), _spellings(mode, layout)
    n, c, h, w = _sizes(x, layout)
    require(h % r == 0, lambda: f"block_size={r} must divide the height {h}")
    require(w % r == 0, lambda: f"block_size={r} must divide the width {w}")
    return _rearrange(x, wide, deep, {"n": n, "c": c, "h": h // r, "w": w // r, "i": r, "j": r})


def _spellings(mode: str, layout: str) -> tuple[list[str], list[str]]:
    """The factors of each axis, before and after. `i` and `j` are a block's row and column."""
    depth = "ijc" if choice("mode", mode, "DCR", "CRD") == "DCR" else "cij"
    if is_channels_last(layout):
        return ["n", "h", "w", depth], ["n", "hi", "wj", "c"]
    return ["n", depth, "h", "w"], ["n", "c", "hi", "wj"]


def _sizes(x: Tensor, layout: str) -> list[int]:
    check_shape("x", x, *layout.upper())
    return [x.shape[layout.upper().index(axis)] for axis in "NCHW"]


def _rearrange(
    x: Tensor, before: Sequence[str], after: Sequence[str], sizes: Mapping[str, int]
) -> Tensor:
    factors = "".join(before)
    x = x.reshape([sizes[factor] for factor in factors])
    x = x.permute([factors.index(factor) for factor in "".join(after)])
    return x.reshape([prod([sizes[factor] for factor in axis]) for axis in after])
