"""Torch-TensorRT converters for dynamic shapes. Importing the package switches them on."""

from . import converters, decompositions, functional, switch  # noqa: F401
from .api import compile, export
from .capture.recorded_calls import recording
from .checking.check import check
from .dispatch.registry import converter
from .errors import ConversionError, GuardWarning, UnsoundError
from .network.builder import CLAMP, FILL, REFLECT, STRICT, WRAP, Builder
from .network.tensor import Tensor
from .patches.table import for_this_installation
from .runtime.plans import load
from .shapes.dim import Dim, Size, always_equal, maximum, minimum
from .shapes.guards.enforcement import enforce_guards
from .switch import disabled
from .tasks import from_pretrained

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
    "UnsoundError",
    "always_equal",
    "check",
    "compile",
    "converter",
    "disabled",
    "enforce_guards",
    "export",
    "from_pretrained",
    "functional",
    "load",
    "maximum",
    "minimum",
    "recording",
]

for _patch in for_this_installation():
    switch.install(_patch.applied)
