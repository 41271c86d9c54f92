"""Torch-TensorRT converters for dynamic shapes. Importing the package switches them on."""

from . import converters, decompositions, functional, switch  # noqa: F401
from .checking.check import check
from .conversion.registry import converter
from .errors import ConversionError, GuardWarning
from .exporting.api import compile, export, export_for_stock
from .guards.enforcement import enforce_guards
from .network.builder import CLAMP, FILL, REFLECT, STRICT, WRAP, Builder
from .network.tensor import Tensor
from .patches.lasting import hooks
from .sizes.dim import Dim, Size, always_equal, maximum, minimum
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
    "GuardWarning",
    "Size",
    "Tensor",
    "always_equal",
    "check",
    "compile",
    "converter",
    "disabled",
    "enforce_guards",
    "export",
    "functional",
    "maximum",
    "minimum",
]

for _hook in hooks(export_for_stock):
    switch.install(_hook)
