"""Shape inference for 1-D max pooling. PyTorch's own fixes the length to the example's."""

from collections.abc import Sequence
from typing import Any

import torch

from .overriding import is_shape_inference


def max_pool1d(
    x: torch.Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Any:
    if not is_shape_inference(x):
        return NotImplemented
    window = (1, *kernel_size), (1, *(stride or kernel_size)), (0, *padding), (1, *dilation)
    return torch.max_pool2d(x.unsqueeze(-2), *window, ceil_mode).squeeze(-2)
