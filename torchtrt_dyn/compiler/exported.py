"""From an exported program to its `Compilation`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node

from .._compat import pre_export_lowering, pytree
from ..capture.leaves import refuse_meta
from ..errors import UsageError
from ..graph.layouts import read_memory_in_order
from ..graph.nodes import source_line
from ..graph.programs import device_of, moved, with_own_graph
from ..shapes.guards.enforcement import keeps_one_trace
from ..shapes.guards.programs import sizes_and_metadata
from ..shapes.guards.specializations import Specialization
from ..shapes.guards.violations import find_violations, region_of
from ..shapes.input_sizes import spans_of, user_inputs
from ..shapes.intervals import Span
from ..shapes.limits import refuse_huge_ranges, refuse_huge_tensors
from ..shapes.regions import find_in
from .autocast import taking_over_autocast
from .compilation import Compilation
from .decomposition import decomposed
from .scalars_from_values import keep_numbers_in_tensors

_ASSIGNS_DATA = torch.ops.aten._has_compatible_shallow_copy_type.default


def compilation_of(
    program: ExportedProgram,
    settings: Any,
    args: Any = (),
    kwargs: Any = None,
    asked: Sequence[Sequence[Span]] = (),
) -> Compilation:
    """Over the program's own ranges, or the parts of them that the user's `Input`s ask for.

    A refit has no `Input`s. It has `asked`, with a span for each dynamic axis and each profile.
    """
    _refuse_unusable(program)
    first = _of_one_trace(with_own_graph(program), settings)
    sizes, specs = first.sizes, _input_specs(first.module, args, kwargs or {})
    spans = {axis: spans_of(specs.get(axis.node)) for axis in sizes.axes}
    sizes.ask({a: s[a.index] for a, s in spans.items() if a.index is not None and s[a.index :]})
    sizes.ask(dict(zip(sizes.axes, asked, strict=False)))
    refuse_huge_ranges(sizes)
    first.profiles = sizes.profiles
    others = (other for other in sizes_and_metadata(program)[1].others if _is_wanted(other, first))
    first.others = [_of_one_trace(_with_weights_of(first, other), settings) for other in others]
    return first


def _of_one_trace(program: ExportedProgram, settings: Any) -> Compilation:
    """Stock's first passes change `program`, and strip its guards."""
    metadata = sizes_and_metadata(program)[1]
    for module in program.graph_module.modules():
        if isinstance(module, GraphModule):
            keep_numbers_in_tensors(module.graph)
            read_memory_in_order(module.graph)
    program = pre_export_lowering(program, taking_over_autocast(program, settings))
    return Compilation(decomposed(program, settings), settings, metadata.profiles, metadata)


def _is_wanted(other: ExportedProgram, first: Compilation) -> bool:
    """Whether it is right at a size that was asked for, and at which the first trace is not."""
    sizes = first.sizes
    violations = find_violations(first.module.graph, sizes)
    rest = ~region_of(v for v in violations if v.is_at_edge or not keeps_one_trace())
    region = Specialization.of(other.graph, sizes_and_metadata(other)[0], sizes).region
    return not find_in(sizes, [rest, region]).is_never


def _with_weights_of(first: Compilation, program: ExportedProgram) -> ExportedProgram:
    if device_of(program.graph) != (device := device_of(first.module.graph)):
        program = moved(program, device)
    program, held = with_own_graph(program), first.module.state_dict(keep_vars=True)
    program._state_dict = {name: held.get(name, x) for name, x in program.state_dict.items()}
    return program


def _input_specs(module: GraphModule, args: Any, kwargs: Any) -> dict[Node, Any]:
    placeholders = module.graph.find_nodes(op="placeholder")
    specs = dict(zip(placeholders, pytree.tree_leaves(args), strict=False))
    return specs | {node: kwargs[node.name] for node in placeholders if node.name in kwargs}


def _refuse_unusable(program: ExportedProgram) -> None:
    refuse_huge_tensors(program.graph)
    refuse_meta(program.state_dict.items())
    # This is all that a plain export keeps of `x.data = y`.
    for node in program.graph.find_nodes(op="call_function", target=_ASSIGNS_DATA):
        raise UsageError(
            f"This program has lost the write at {source_line(node)}\n"
            "Export with torchtrt_dyn.export, or write with copy_."
        )
    # PyTorch traces two inputs as one if they have one example.
    examples = pytree.tree_leaves(program.example_inputs)
    for node, example in zip(user_inputs(program), examples, strict=False):
        is_repeated = hasattr(example, "shape") and sum(example is x for x in examples) > 1
        if is_repeated and not node.users:
            raise UsageError(
                f"The input {node.name} is not read: it shares its example tensor with another. "
                "Export with a tensor of its own for each input."
            )
