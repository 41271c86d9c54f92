"""A choice between the parts in which two traces of a model differ.

Both parts run. TensorRT's conditional would skip one, but TensorRT-RTX's builder dies on many
networks that have dynamic shapes inside it, and nothing fuses across it.
"""

from collections.abc import Sequence

import torch

from ..dispatch.registry import converter
from ..network.builder import FILL, Builder
from ..network.tensor import Tensor
from ..operators import choices
from ..shapes.dim import Size


@converter(choices.fit, covers="if, on a size")
def fit(net: Builder, x: Tensor, shape: Sequence[Size]) -> Tensor:
    return net.window(x, size=shape, outside=FILL)


@converter(choices.choose, covers="if, on a size")
def choose(net: Builder, holds: Size, then: Tensor, other: Tensor, shape: Sequence[Size]) -> Tensor:
    return net.where(net.scalar(holds, torch.bool), fit(net, then, shape), fit(net, other, shape))
