"""A plain `torch.export.export` gets the pack's shape rules, and keeps its guards. That is all."""

from collections.abc import Callable
from typing import Any

from torch.export import ExportedProgram

from ..compile_lock import compile_lock
from ..graph.programs import shape_env_of
from ..shapes.guards.metadata import TraceMetadata
from ..shapes.guards.origins import Origin
from ..shapes.guards.storage import store
from ..shapes.input_sizes import InputSizes, user_inputs
from .scopes import export_over_ranges, is_tracing


@compile_lock()
def export_plainly(stock: Callable[..., Any], *args: Any, **options: Any) -> ExportedProgram:
    program: ExportedProgram = export_over_ranges(stock, *args, **options)
    if not is_tracing() and (env := shape_env_of(program)):
        # PyTorch's file would have no word of a branch such as `if batch == 1`.
        symbols = InputSizes(user_inputs(program)).sources.keys()
        branches = (g for g in TraceMetadata.of(env).guards.values() if g.origin is Origin.BRANCH)
        if kept := [guard for guard in branches if guard.condition.free_symbols <= symbols]:
            store(program, TraceMetadata(), kept)
    return program
