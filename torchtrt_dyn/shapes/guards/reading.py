"""Finding the guards of a program, wherever PyTorch or the pack has left them."""

from collections.abc import Iterable
from traceback import FrameSummary
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from ...graph.nodes import tensors_of, traced
from ...graph.programs import every_node
from ..input_sizes import InputSizes
from .assertions import PREFIX
from .implied import implied_by
from .metadata import TraceMetadata, note_box_count
from .origins import Guard, Origin, classified
from .storage import stored


def read_program(
    program: ExportedProgram, sizes: InputSizes, env: Any, saved: Iterable[sympy.Basic] = ()
) -> TraceMetadata:
    """Complete the trace's metadata. A program that was loaded starts with none."""
    metadata, carried = TraceMetadata.of(env), stored(program, sizes)
    metadata.profiles = metadata.profiles or carried.profiles
    metadata.is_captured |= bool(carried.profiles)
    metadata.others = metadata.others or carried.others
    metadata.add(*carried.guards.values(), *(Guard(condition, Origin.SAVED) for condition in saved))
    read_env(env)
    for node in every_node(program.graph):
        holds = traced(node.args[0]) if node.args else None
        if node.target is torch.ops.aten._assert_scalar.default:
            is_ours = str(node.args[1]).startswith(PREFIX)
            if isinstance(holds, torch.SymBool) and not (is_ours or env.deferred_runtime_asserts):
                # PyTorch gives its assertions the line of an unrelated operator.
                metadata.add(Guard(holds.node.expr, Origin.SAVED))
        elif str(node.target) == "torchvision.roi_align.default":
            note_box_count(tensors_of(node)[0].shape[0])
        metadata.add(*implied_by(node))
    return metadata


def read_env(env: Any) -> None:
    """Add what tracing recorded while the pack was not listening."""
    metadata = TraceMetadata.of(env)
    checks = [check for group in env.deferred_runtime_asserts.values() for check in group]
    for check in checks:
        if not metadata.knows(check.expr):
            metadata.add(classified(check.expr, check.stack.summary()[::-1]))
    for check in env.guards:
        if not metadata.knows(check.expr):
            place = check.sloc.framework_loc
            metadata.add(classified(check.expr, [place] if isinstance(place, FrameSummary) else []))
