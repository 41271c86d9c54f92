"""A guard, and telling from the stack who asked for it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import dropwhile, takewhile
from traceback import FrameSummary

import sympy

from ..._compat import SymNode, TracingContext, size_functions, verified
from ...graph import frames


class Origin(Enum):
    BRANCH = auto()  # The model's own `if`, `assert` or `int(...)`.
    OPERATOR = auto()  # PyTorch's shape inference, or a decomposition.
    CLAMP = auto()  # Whether a slice's bound lies inside its axis. Later sizes depend on it.
    LAYOUT = auto()  # A question about strides, which an engine does not have.
    CHOICE = auto()  # An operator picks axes by their lengths, as `squeeze` does.
    PRECONDITION = auto()  # Eager raises, but the operators that it is made of would not.
    EMPTY = auto()  # PyTorch takes no size to be 0, and does not note where that matters.
    SAVED = auto()  # A saved program keeps no stack, so it may be any of these.
    UNKNOWN = auto()


@dataclass(frozen=True)
class Guard:
    condition: sympy.Basic
    origin: Origin
    frame: FrameSummary | None = None
    required_by: str | None = None  # The operator whose precondition this is.
    is_waived: bool = False  # The user says that it is a short cut to the same answer.
    unless: sympy.Basic = sympy.false  # Where another trace has come out as the same graph.
    is_conversion: bool = False  # Python has taken the size for a plain number, as `range` does.


_FAKE_KERNELS = "torch._subclasses.fake_impls"
_CONVERTING = verified(f"{SymNode.__module__}:SymNode", "guard_int guard_float")
_CLAMPING = verified(_FAKE_KERNELS, "slice_forward _compute_slice_index")
_CONVOLVING = verified(_FAKE_KERNELS, "conv")
_COPYING = verified(_FAKE_KERNELS, "multi_device_op_default")

# What these functions of PyTorch ask is dropped. A guard from any other is kept.
_ABOUT_LAYOUT = {
    # Whether memory has some order, and which strides a result gets.
    *verified(
        "torch._prims_common",
        """is_contiguous check_contiguous_sizes_strides is_channels_last_contiguous_2d
        is_channels_last_contiguous_3d are_strides_like_channels_last_or_false
        _is_non_overlapping_and_dense_or_false compute_elementwise_output_strides
        compute_elementwise_output_logical_to_physical_perm make_contiguous_strides_for
        clone_preserve_strides""",
    ),
    # Whether a view can be made. These also ask whether it is valid, which its converter asserts.
    *verified("torch._refs", "_reshape_view_helper _get_unfold_shape_stride"),
    *verified("torch._prims", "_collapse_view_helper _clone_meta"),
    *verified(_FAKE_KERNELS, "_compute_stride"),
}


def is_conversion(stack: Iterable[FrameSummary]) -> bool:
    numbers = takewhile(lambda f: frames.is_symbolic_number(f.filename), stack)
    return any(frame.name in _CONVERTING for frame in numbers)


def classified(condition: sympy.Basic, stack: Iterable[FrameSummary]) -> Guard:
    stack = list(stack)
    callers = frames.inside_export(
        dropwhile(lambda f: frames.is_symbolic_number(f.filename), stack)
    )
    # Strict export interprets the model, whose frames are then not on Python's stack.
    frame = frames.model_frame([*callers, *TracingContext.extract_stack()[::-1]])
    if condition.has(size_functions.IsNonOverlappingAndDenseIndicator):
        return Guard(condition, Origin.LAYOUT, frame)
    if not callers:
        return Guard(condition, Origin.UNKNOWN)
    if frames.is_in(
        "_dynamo", callers[0].filename
    ):  # With no line, it is Dynamo's own, around a loop.
        return Guard(condition, Origin.BRANCH if frame else Origin.OPERATOR, frame)
    if not frames.is_framework(callers[0].filename):
        return Guard(condition, Origin.BRANCH, frame, is_conversion=is_conversion(stack))
    inner = list(takewhile(lambda caller: frames.is_framework(caller.filename), callers))
    ours = [caller.name for caller in inner if frames.is_functional(caller.filename)]
    if ours[:1] == ["require"]:
        return Guard(condition, Origin.PRECONDITION, frame, ours[-1])
    if callers[0].name in _CLAMPING and not isinstance(condition, sympy.Ne):
        return Guard(condition, Origin.CLAMP, frame)
    is_layout = any(caller.name in _ABOUT_LAYOUT for caller in inner)
    # Wrapping a tensor compares its strides.
    is_layout |= callers[0].name == "__new__" and "functional_tensor" in callers[0].filename
    # The C++ kernel of a copy asks whether its target overlaps itself.
    is_layout |= any(caller.name in _COPYING for caller in inner[:3])
    # The kernel that a convolution would get decides only its strides.
    is_layout |= callers[0].name in _CONVOLVING and any(f.name == "guard_or_false" for f in stack)
    return Guard(condition, Origin.LAYOUT if is_layout else Origin.OPERATOR, frame)
