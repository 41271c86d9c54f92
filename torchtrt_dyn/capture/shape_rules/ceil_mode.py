"""Shape inference for a pooling with `ceil_mode`. PyTorch's own branches on its last window."""

from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from ..._compat import verified
from ...shapes.sliding import Slide

(_NAME,) = verified("torch._meta_registrations", "pooling_output_shape_pad_lr")


def counting_windows() -> AbstractContextManager[object]:
    return patch(f"torch._meta_registrations.{_NAME}", _count)


def _count(
    n: Any, kernel: int, before: int, after: int, stride: int, dilation: int, ceil_mode: bool
) -> Any:
    slide = Slide(kernel, stride, dilation, before, after)
    after = slide.after_in_ceil_mode if ceil_mode else after
    return (n + before + after - slide.reach) // stride + 1
