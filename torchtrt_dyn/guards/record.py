"""Collecting guards, each with the place in the model that it came from."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import dropwhile, takewhile
from traceback import FrameSummary
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv, guard_or_false

from .._compat import TracingContext, canonicalize_bool_expr, saved_guards
from ..graph import frames
from ..graph.input_sizes import Span, expression_of
from ..graph.nodes import arguments, model_frame, tensors_of, traced

aten = torch.ops.aten

# The message of an assertion that the pack wrote starts with this.
PREFIX = "the model was traced for "


class Origin(Enum):
    BRANCH = auto()  # The model's own `if`, `assert` or `int(...)`.
    OPERATOR = auto()  # PyTorch's shape inference, or a decomposition.
    CLAMP = auto()  # Whether a slice's bound lies inside its axis. Later sizes depend on it.
    LAYOUT = auto()  # A question about strides, which an engine does not have.
    SQUEEZE = auto()  # PyTorch records nothing, though an axis of length 1 would vanish.
    PRECONDITION = auto()  # Eager raises, but the operators that it is made of would not.
    SAVED = auto()  # A saved program keeps no stack, so it may be any of these.
    UNKNOWN = auto()


_THE_MODELS = (Origin.BRANCH, Origin.SQUEEZE, Origin.PRECONDITION, Origin.SAVED)


@dataclass(frozen=True)
class Guard:
    condition: sympy.Basic
    origin: Origin
    frame: FrameSummary | None = None
    required_by: str | None = None  # The operator whose precondition this is.


@dataclass
class Record:
    """What the pack knows about one trace. It lives on the trace's `ShapeEnv`."""

    guards: dict[sympy.Basic, Guard] = field(default_factory=dict)
    asked: dict[sympy.Symbol, Span] = field(default_factory=dict)
    box_counts: set[sympy.Expr] = field(default_factory=set)  # A detector may find nothing.
    is_exported: bool = False  # Under torch.compile, PyTorch checks the guards at every call.

    @classmethod
    def of(cls, env: Any) -> "Record":
        record: Record = vars(env).setdefault("torchtrt_dyn", cls())
        return record

    def add(self, *guards: Guard) -> None:
        """A condition keeps its first origin, unless the model itself depends on it."""
        for guard in guards:
            key = canonicalize_bool_expr(guard.condition)
            if (
                self.guards.setdefault(key, guard).origin not in _THE_MODELS
                and guard.origin in _THE_MODELS
            ):
                self.guards[key] = guard


@contextmanager
def recording_guards() -> Iterator[None]:
    """PyTorch keeps no lasting stack for a guard, and no guard for `if batch == 1`."""
    guard_bool, log_guard = SymNode.guard_bool, ShapeEnv._log_guard

    def on_branch(node: SymNode, file: str, line: int) -> bool:
        answer = guard_bool(node, file, line)
        if torch.compiler.is_exporting() and node.expr.free_symbols:
            caller = next(f for f in frames.current() if not frames.is_symbolic_number(f.filename))
            if not frames.is_framework(caller.filename):
                condition = node.expr if answer else sympy.Not(node.expr)
                Record.of(node.shape_env).add(Guard(condition, Origin.BRANCH, caller))
        return answer

    def on_guard(env: ShapeEnv, prefix: str, condition: sympy.Basic, forcing_spec: bool) -> None:
        if torch.compiler.is_exporting() and "suppressed" not in prefix:
            Record.of(env).add(_from_stack(condition, frames.current()))
        log_guard(env, prefix, condition, forcing_spec)

    with (
        patch.object(SymNode, "guard_bool", on_branch),
        patch.object(ShapeEnv, "_log_guard", on_guard),
    ):
        yield


def read_program(program: ExportedProgram, env: Any) -> None:
    """Add the guards of a program that was loaded, or exported before the pack was imported."""
    record = Record.of(env)
    known = dict(record.guards)
    saved = saved_guards(program, env)
    record.guards = known  # What asked for those is not the model.
    record.add(*(Guard(condition, Origin.SAVED) for condition in saved))
    for check in env.deferred_runtime_asserts.get(None, []):
        record.add(_from_stack(check.expr, check.stack.summary()[::-1]))
    for check in env.guards:
        place = check.sloc.framework_loc
        record.add(_from_stack(check.expr, [place] if isinstance(place, FrameSummary) else []))
    for node in program.graph.nodes:
        if node.target is aten._assert_scalar.default and not env.deferred_runtime_asserts.get(
            None
        ):
            record.add(*_asserted(node))
        elif node.target in (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims):
            record.add(*_squeezed(node))
        elif node.target is aten.narrow.default:
            record.add(*_narrowed(node))
        elif str(node.target) == "torchvision.roi_align.default":
            note_box_count(tensors_of(node)[0].shape[0])


def note_box_count(count: int | torch.SymInt) -> None:
    if isinstance(count, torch.SymInt):
        Record.of(count.node.shape_env).box_counts.update(count.node.expr.free_symbols)


def note_precondition(condition: bool | torch.SymBool) -> None:
    """PyTorch records none that holds from 2 up, though an engine may be given a size of 1."""
    if isinstance(condition, torch.SymBool) and torch.compiler.is_exporting():
        node = condition.node
        Record.of(node.shape_env).add(_from_stack(node.expr, frames.current()))


def _asserted(node: Node) -> Iterator[Guard]:
    if isinstance(holds := traced(node.args[0]), torch.SymBool):
        if str(node.args[1]).startswith(PREFIX):
            yield Guard(holds.node.expr, Origin.BRANCH, model_frame(node))
        else:  # PyTorch gives its assertions the line of an unrelated operator.
            yield Guard(holds.node.expr, Origin.SAVED)


def _squeezed(node: Node) -> Iterator[Guard]:
    (x,) = tensors_of(node.all_input_nodes[0])
    dims: Any = node.args[1] if len(node.args) > 1 else range(x.ndim)
    for dim in [dims] if isinstance(dims, int) else dims:
        if x.ndim and isinstance(x.shape[dim], torch.SymInt):
            yield Guard(sympy.Ne(expression_of(x.shape[dim]), 1), Origin.SQUEEZE, model_frame(node))


def _narrowed(node: Node) -> Iterator[Guard]:
    """`narrow` is a view, which PyTorch turns into a slice, and a slice clamps its bounds."""
    given: dict[str, Any] = {name: traced(value) for name, value in arguments(node).items()}
    sizes = given["input"].shape[given["dim"]], given["start"], given["length"]
    n, start, length = map(expression_of, sizes)
    first = start + n if guard_or_false(given["start"] < 0) else start
    for condition in (first >= 0, length >= 0, first + length <= n):
        yield Guard(condition, Origin.PRECONDITION, model_frame(node), "narrow")


_CLAMPING = ("slice_forward", "_compute_slice_index")
_ABOUT_LAYOUT = re.compile(
    "stride|contiguous|overlapping|channels_last|layout|physical_perm|view_helper|clone"
)


def _from_stack(condition: sympy.Basic, stack: Iterable[FrameSummary]) -> Guard:
    callers = frames.inside_export(
        dropwhile(lambda f: frames.is_symbolic_number(f.filename), stack)
    )
    # Strict export interprets the model, whose frames are then not on Python's stack.
    frame = frames.model_frame([*callers, *TracingContext.extract_stack()[::-1]])
    if not callers:
        return Guard(condition, Origin.UNKNOWN)
    if frame is callers[0] or "/_dynamo/" in callers[0].filename:
        return Guard(condition, Origin.BRANCH, frame)
    inner = list(takewhile(lambda caller: frames.is_framework(caller.filename), callers))
    ours = [caller.name for caller in inner if frames.is_functional(caller.filename)]
    if ours[:1] == ["require"]:
        return Guard(condition, Origin.PRECONDITION, frame, ours[-1])
    if callers[0].name in _CLAMPING and not isinstance(condition, sympy.Ne):
        return Guard(condition, Origin.CLAMP, frame)
    is_layout = any(_ABOUT_LAYOUT.search(caller.name) for caller in inner)
    # Wrapping a tensor compares its strides.
    is_layout |= callers[0].name == "__new__" and "functional_tensor" in callers[0].filename
    # The C++ kernel of a copy asks whether its target overlaps itself.
    is_layout |= "multi_device_op_default" in (caller.name for caller in inner[:3])
    return Guard(condition, Origin.LAYOUT if is_layout else Origin.OPERATOR, frame)
