"""What the pack knows about one trace: its guards, and the ranges that were asked for."""

from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from ..._compat import canonicalize_bool_expr
from ...graph import frames
from ..intervals import Profile
from .origins import Guard, Origin, classified

_THE_MODELS = (Origin.BRANCH, Origin.CHOICE, Origin.PRECONDITION, Origin.SAVED)


@dataclass
class TraceMetadata:
    """What the pack knows about one trace. It lasts as long as the trace's `ShapeEnv`."""

    guards: dict[object, Guard] = field(default_factory=dict)
    profiles: list[Profile] = field(default_factory=list)  # As they were asked for.
    domains: dict[str, tuple[float, float]] = field(default_factory=dict)  # Of inputs' values.
    box_counts: set[sympy.Expr] = field(default_factory=set)  # A detector may find nothing.
    others: list[ExportedProgram] = field(default_factory=list)  # Traces for where guards fail.
    is_captured: bool = False  # By the pack, and not by a plain `torch.export.export`.

    @classmethod
    def of(cls, env: Any) -> "TraceMetadata":
        metadata: TraceMetadata = vars(env).setdefault("torchtrt_dyn_metadata", cls())
        return metadata

    def knows(self, condition: sympy.Basic) -> bool:
        return canonicalize_bool_expr(condition) in self.guards

    def add(self, *guards: Guard) -> None:
        """A condition keeps its first origin, unless the model itself depends on it."""
        for guard in guards:
            key = canonicalize_bool_expr(guard.condition)
            known = self.guards.setdefault(key, guard)
            if known.origin not in _THE_MODELS and guard.origin in _THE_MODELS:
                self.guards[key] = guard
            elif guard.origin is Origin.BRANCH and guard.frame not in (None, known.frame):
                # A waiver for one line must not excuse another.
                self.guards.setdefault((key, frames.location(guard.frame)), guard)


def note_box_count(count: int | torch.SymInt) -> None:
    if isinstance(count, torch.SymInt):
        TraceMetadata.of(count.node.shape_env).box_counts.update(count.node.expr.free_symbols)


def note_precondition(condition: bool | torch.SymBool) -> None:
    """PyTorch records none that holds from 2 up, though an engine may be given a size of 1."""
    if isinstance(condition, torch.SymBool) and torch.compiler.is_exporting():
        node = condition.node
        TraceMetadata.of(node.shape_env).add(classified(node.expr, frames.current()))
