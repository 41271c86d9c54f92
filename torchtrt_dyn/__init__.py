"""Torch-TensorRT converters for dynamic shapes. Importing the package switches them on."""

from functools import partial

from . import _compat, converters, functional, switch  # noqa: F401
from .checking.check import check
from .conversion import bridge, support
from .conversion.registry import converter
from .errors import ConversionError, GuardWarning
from .exporting import api
from .exporting.api import compile, export
from .guards import enforcement, record
from .guards.enforcement import enforce_guards
from .lowering import scalars
from .network.builder import CLAMP, FILL, REFLECT, STRICT, WRAP, Builder
from .network.tensor import Tensor
from .patches import (
    circular,
    compile_backend,
    engine_cache,
    open_slices,
    other_releases,
    pass_list,
    pool_1d,
    profiles,
    same_sizes,
    sections,
    symbolic_indices,
    views,
)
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

for _hook in other_releases.hooks():
    switch.install(_hook)
switch.install(_compat.keeping_copies)
switch.install(_compat.asserting_ratios)
switch.install(bridge.conforming_outputs)
switch.install(support.leaving_obstacles_to_pytorch)
switch.install(compile_backend.tracing_like_export)
switch.install(symbolic_indices.selecting_in_dynamo)
switch.install(circular.inferring_circular_pad_without_guards)
switch.install(pool_1d.inferring_max_pool_for_any_length)
switch.install(sections.splitting_into_sections_for_any_length)
switch.install(same_sizes.inferring_pads_without_idle_clamps)
switch.install(open_slices.inferring_slices_over_the_whole_range)
switch.install(views.inferring_views_as_asked)
switch.install(profiles.covering_derived_sizes)
switch.install(pass_list.editing_the_pass_list)
switch.install(scalars.partitioning_scalars_with_their_users)
switch.install(scalars.describing_scalars_quietly)
switch.install(record.recording_guards)
switch.install(enforcement.reading_programs)
switch.install(partial(enforcement.settling_guards, "compile_module"))
switch.install(partial(enforcement.settling_guards, "interpret_module_to_result"))
switch.install(api.exporting_for_stock_compile)
switch.install(engine_cache.keying_by_converters)
