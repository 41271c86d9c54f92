"""Checking arguments. Each error names the argument and its value."""

from collections.abc import Callable, Sequence
from numbers import Integral
from pathlib import Path

import torch
from torch import Tensor

from .._compat import check_size, check_size_value
from ..graph import frames
from ..shapes.guards.metadata import note_box_count, note_precondition

frames.OPERATORS.add(str(Path(__file__).parent))


def choice(name: str, value: str, *options: str) -> str:
    for option in options:
        if isinstance(value, str) and value.lower() == option.lower():
            return option
    raise ValueError(f"{name} must be {' or '.join(map(repr, options))}, not {value!r}")


def is_channels_last(layout: str) -> bool:
    return choice("layout", layout, "NCHW", "NHWC") == "NHWC"


def positive(name: str, value: int) -> int:
    if not isinstance(value, Integral | torch.SymInt) or isinstance(value, bool) or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return int(value)


def height_and_width(name: str, value: int | Sequence[int]) -> tuple[int, int]:
    pair = value if isinstance(value, Sequence) else (value, value)
    if len(pair) != 2:
        raise ValueError(f"{name} must be a number or (height, width), not {value!r}")
    return positive(name, pair[0]), positive(name, pair[1])


def check_shape(name: str, x: Tensor, *axes: str | int) -> None:
    """A letter stands for any length."""
    if x.ndim != len(axes) or any(
        isinstance(axis, int) and n != axis for n, axis in zip(x.shape, axes, strict=False)
    ):
        wanted = ", ".join(map(str, axes))
        raise ValueError(f"{name} must have the shape [{wanted}], not {list(x.shape)}")


def check_boxes(name: str, boxes: Tensor, columns: int) -> None:
    check_shape(name, boxes, "K", columns)
    if not torch.compiler.is_dynamo_compiling():
        note_box_count(boxes.shape[0])


def require(condition: bool, message: Callable[[], str]) -> None:
    """A condition on sizes. Tracing records it, and an engine then checks it too."""
    if torch.compiler.is_dynamo_compiling():  # Dynamo cannot put a size into a message.
        check_size(condition)
    else:
        check_size_value(condition, message)
        note_precondition(condition)
