"""The traces of one model: into one graph if they can be, and else into an engine each."""

from dataclasses import replace
from typing import Any

import sympy
from torch.fx import GraphModule

from .._compat import DYNAMO_CONVERTERS, get_graph_converter_support
from ..blockers import Blocker
from ..capture.steps import CannotShare
from ..errors import summary
from ..graph.frames import location
from ..operators import choices
from ..runtime.input_check import InputCheck
from ..shapes.guards.specializations import Specialization
from ..shapes.guards.violations import Violation, find_violations
from .compilation import Compilation
from .joining.union import union


def specializations_of(compilation: Compilation) -> list[Specialization]:
    first = compilation.sizes
    return [
        Specialization.of(trace.module.graph, trace.sizes, first) for trace in compilation.traces
    ]


def unanswered(compilation: Compilation) -> list[Violation]:
    if not compilation.metadata:
        return []
    others = specializations_of(compilation)[1:] if compilation.others else []
    answered = sympy.Or(*(trace.region for trace in others))
    return find_violations(compilation.module.graph, compilation.sizes, answered)


def as_one(compilation: Compilation) -> Compilation:
    if not compilation.others:
        return compilation
    if any(
        trace.codegen.pytree_info.out_spec != compilation.codegen.pytree_info.out_spec
        for trace in compilation.others
    ):
        raise CannotShare("their outputs are nested differently")
    module, settings = (
        union(compilation.module, specializations_of(compilation)),
        compilation.settings,
    )
    if module.graph.find_nodes(op="call_function", target=choices.choose):
        if not is_all_for_tensorrt(module, settings):
            raise CannotShare("a choice inside an engine cannot hold what is left to PyTorch")
        settings = replace(settings, min_block_size=1)
    return replace(compilation, module=module, settings=settings, others=[])


def alone(trace: Compilation) -> Compilation:
    """One trace, which refuses the sizes of the others."""
    trace = replace(trace, others=[])
    return replace(trace, refused=unanswered(trace))


def is_all_for_tensorrt(module: GraphModule, settings: Any) -> bool:
    DYNAMO_CONVERTERS.set_compilation_settings(settings)
    supported, total = get_graph_converter_support(module, settings.torch_executed_ops)
    return bool(supported == total)


def input_check_between(compilation: Compilation, cause: Exception) -> InputCheck:
    first = next(iter(alone(compilation).refused), None)
    problem = (
        f"The model's {len(compilation.traces)} traces cannot share an engine, so the compiled "
        f"module holds one for each. {summary(cause)}."
    )
    source, advice = (
        location(first.guard.frame) if first else None,
        "For one plan, keep the range to one side.",
    )
    compilation.observer.builds_several_engines(Blocker("guard", problem, source, advice))
    regions = [trace.region for trace in specializations_of(compilation)]
    return InputCheck(compilation.codegen, compilation.sizes, compilation.refused, regions)
