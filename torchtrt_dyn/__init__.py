"""Torch-TensorRT converters for dynamic shapes. Importing the package switches them on."""

from . import _compat, converters, support, switch  # noqa: F401
from .builder import CLAMP, FILL, REFLECT, STRICT, WRAP, Builder
from .dim import Dim, Size, always_equal, maximum, minimum
from .errors import ConversionError, GuardWarning
from .lowering import circular, open_slices, pad_fusion, passes, profiles, scalars, tracing
from .registry import converter
from .switch import disabled
from .tensor import Tensor

__all__ = [
    "CLAMP",
    "FILL",
    "REFLECT",
    "STRICT",
    "WRAP",
    "Builder",
    "ConversionError",
    "Dim",
    "GuardWarning",
    "Size",
    "Tensor",
    "always_equal",
    "converter",
    "disabled",
    "maximum",
    "minimum",
]

switch.install(_compat.providing_current_node)
switch.install(_compat.keeping_copies)
switch.install(support.leaving_obstacles_to_pytorch)
switch.install(tracing.tracing_like_export)
switch.install(circular.inferring_circular_pad_without_guards)
switch.install(open_slices.inferring_slices_over_the_whole_range)
switch.install(profiles.covering_derived_sizes)
switch.install(pad_fusion.fusing_only_static_pads)
switch.install(passes.editing_the_pass_list)
switch.install(scalars.partitioning_scalars_with_their_users)
