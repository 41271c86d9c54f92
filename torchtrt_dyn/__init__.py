"""Torch-TensorRT converters for dynamic shapes. Importing the package switches them on."""

from . import _compat, converters, support, switch  # noqa: F401
from .builder import CLAMP, FILL, REFLECT, STRICT, WRAP, Builder, Tensor
from .dim import Dim, Size, always_equal, maximum, minimum
from .errors import ConversionError
from .lowering import circular, pad_fusion, profiles, tracing
from .registry import converter
from .switch import disabled

__all__ = [
    "CLAMP",
    "FILL",
    "REFLECT",
    "STRICT",
    "WRAP",
    "Builder",
    "ConversionError",
    "Dim",
    "Size",
    "Tensor",
    "always_equal",
    "converter",
    "disabled",
    "maximum",
    "minimum",
]

switch.install(_compat.providing_current_node)
switch.install(support.leaving_obstacles_to_pytorch)
switch.install(tracing.tracing_like_export)
switch.install(circular.inferring_circular_pad_without_guards)
switch.install(profiles.covering_derived_sizes)
switch.install(pad_fusion.fusing_only_static_pads)
