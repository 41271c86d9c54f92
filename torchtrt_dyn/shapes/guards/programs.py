"""The sizes and the guards of an exported program, whether it was just traced or loaded."""

import math
import re
from typing import Any

import sympy
from torch.export import ExportedProgram

from ..._compat import symbolic_shapes
from ...compile_lock import compile_lock
from ...graph.nodes import traced
from ...graph.programs import shape_env_of
from ..input_sizes import InputSizes, repair_loaded_sizes, user_inputs
from .metadata import TraceMetadata
from .narrowing import keeping_ranges
from .reading import read_program
from .specializations import Specialization
from .violations import Violation, find_violations


def sizes_and_metadata(program: ExportedProgram) -> tuple[InputSizes, TraceMetadata]:
    """A program's sizes over the ranges that it was exported for, and all of its guards."""
    repair_loaded_sizes(program)
    sizes, env = InputSizes(user_inputs(program)), shape_env_of(program)
    if env is None:
        return sizes, TraceMetadata()
    metadata = read_program(program, sizes, env, _saved_guards(program, sizes, env))
    sizes.publish_names()
    metadata.profiles = metadata.profiles or [
        sizes.spans | sizes.declared(program, metadata.box_counts)
    ]
    sizes.keep_to(metadata.profiles)
    return sizes, metadata


def specializations_in(
    program: ExportedProgram, sizes: InputSizes, metadata: TraceMetadata
) -> list[Specialization]:
    others = (
        Specialization.of(other.graph, sizes_and_metadata(other)[0], sizes)
        for other in metadata.others
    )
    return [Specialization.of(program.graph, sizes, sizes), *others]


def unanswered(
    program: ExportedProgram, sizes: InputSizes, metadata: TraceMetadata
) -> list[Violation]:
    """The guards that fail at a size for which there is no other trace."""
    others = specializations_in(program, sizes, metadata)[1:] if metadata.others else []
    return find_violations(program.graph, sizes, sympy.Or(*(trace.region for trace in others)))


def _saved_guards(program: ExportedProgram, sizes: InputSizes, env: Any) -> list[sympy.Basic]:
    """A saved program keeps its `Dim.AUTO` guards as source code. Running it records them again.

    PyTorch's own module of the program would run it too, but not if a path holds "torchao".
    """
    if not program._guards_code or env.var_to_sources:  # Only a fresh trace has sources.
        return []
    values = list(map(traced, sizes.inputs))
    args, kwargs = program.call_spec.in_spec.unflatten(values)
    signature = program.module_call_graph[0].signature
    names = dict(zip((signature and signature.forward_arg_names) or (), args, strict=False))
    scope = _Arguments(names | kwargs | {"flat_args": values})
    functions = symbolic_shapes.SYMPY_INTERP | {"math": math, "inf": math.inf, "L": scope}
    with compile_lock(), keeping_ranges():
        for code in program._guards_code:
            bool(eval(code, functions))
    return [guard.expr for guard in env.guards]


class _Arguments(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        """`*args` is saved as `args_0`, `args_1` and so on, and `**kwargs` as its keywords."""
        items = [x for key, x in self.items() if re.fullmatch(rf"{name}_\d+", key)]
        return items or self
