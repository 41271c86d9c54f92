"""The patches that last from the import on. docs/patches.md has a row for each."""

from collections.abc import Callable
from functools import partial

from torch.export import ExportedProgram

from ..switch import Hook
from . import (
    compile_backend,
    engine_cache,
    interpreter,
    other_releases,
    partitioning,
    pass_list,
    profiles,
    programs,
    saving,
    scopes,
)


def hooks(export: Callable[..., ExportedProgram]) -> list[Hook]:
    return [
        *other_releases.hooks(),
        scopes.around_export,
        scopes.around_dynamo,
        scopes.around_lowering,
        compile_backend.reading_values_anew,
        compile_backend.tracing_like_export,
        compile_backend.rebuilding_on_demand,
        partial(programs.exporting_with, export),
        programs.reading_programs,
        programs.passing_plain_outputs,
        partial(programs.settling_guards, "compile_module"),
        partial(programs.settling_guards, "interpret_module_to_result"),
        pass_list.editing_the_pass_list,
        partitioning.leaving_obstacles_to_pytorch,
        partitioning.partitioning_scalars_with_their_users,
        partitioning.building_no_engine_without_outputs,
        partitioning.passing_sizes_as_integers,
        profiles.following_the_request,
        interpreter.finishing_networks,
        interpreter.describing_scalars_quietly,
        saving.relating_outputs_to_whole_axes,
        engine_cache.keying_by_converters,
    ]
