"""Torch-TensorRT converters for dynamic shapes. Importing the package switches them on."""

from functools import partial

from . import (
    _compat,
    bridge,
    converters,  # noqa: F401
    engine_cache,
    exporting,
    functional,
    release_hooks,
    support,
    switch,
)
from .builder import CLAMP, FILL, REFLECT, STRICT, WRAP, Builder
from .checking import check
from .dim import Dim, Size, always_equal, maximum, minimum
from .errors import ConversionError, GuardWarning
from .exporting import compile, export
from .guards import enforcement, record
from .guards.enforcement import enforce_guards
from .lowering import (
    circular,
    open_slices,
    pad_fusion,
    passes,
    pool_1d,
    profiles,
    same_sizes,
    scalars,
    sections,
    symbolic_indices,
    tracing,
    views,
)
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

for _hook in release_hooks.hooks():
    switch.install(_hook)
switch.install(_compat.keeping_copies)
switch.install(_compat.asserting_ratios)
switch.install(bridge.conforming_outputs)
switch.install(support.leaving_obstacles_to_pytorch)
switch.install(tracing.tracing_like_export)
switch.install(symbolic_indices.selecting_in_dynamo)
switch.install(circular.inferring_circular_pad_without_guards)
switch.install(pool_1d.inferring_max_pool_for_any_length)
switch.install(sections.splitting_into_sections_for_any_length)
switch.install(same_sizes.inferring_pads_without_idle_clamps)
switch.install(open_slices.inferring_slices_over_the_whole_range)
switch.install(views.inferring_views_as_asked)
switch.install(profiles.covering_derived_sizes)
switch.install(pad_fusion.fusing_only_static_pads)
switch.install(passes.editing_the_pass_list)
switch.install(scalars.partitioning_scalars_with_their_users)
switch.install(scalars.describing_scalars_quietly)
switch.install(record.recording_guards)
switch.install(enforcement.reading_programs)
switch.install(partial(enforcement.settling_guards, "compile_module"))
switch.install(partial(enforcement.settling_guards, "interpret_module_to_result"))
switch.install(exporting.exporting_for_stock_compile)
switch.install(engine_cache.keying_by_converters)
