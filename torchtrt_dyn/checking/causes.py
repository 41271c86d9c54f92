"""From an error, or from nodes that no engine took, to a blocker with its cause and its remedy."""

import re
from collections.abc import Iterator, Sequence
from traceback import extract_tb, walk_tb

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from .._compat import GuardOnDataDependentSymNode
from ..blockers import Blocker
from ..dispatch.support import OBSTACLE
from ..errors import BranchError, summary
from ..graph import frames
from ..graph.nodes import (
    cannot_cross_engines,
    describe_call,
    in_users_terms,
    module_of,
    source_line,
    tensors_of,
)
from ..graph.programs import shape_env_of

_MOST_SHOWN = 12
_REWRITE = (
    "Write it with other operators, move it out of the model, or give it a converter with "
    "@torchtrt_dyn.converter."
)


def failed_export(error: Exception) -> Blocker:
    source = frames.model_frame(frames.inside_export(extract_tb(error.__traceback__)[::-1]))
    cause = re.sub(r"\b[su]\d+\b", "a dynamic size", summary(error))
    advice = "Make sure that the model runs in PyTorch at its opt size, with these dtypes."
    if isinstance(error, GuardOnDataDependentSymNode) or "DataDependent" in type(error).__name__:
        cause = "It takes a Python value from a tensor's values, to loop on or to compute with."
        advice = "Keep it in a tensor, or use torch.where, torch.cond or torch.while_loop."
    elif re.search(r"\bSym(Int|Float)\b", str(error)):
        advice = "Python needs a plain number here. Compute with tensors, or fix that size."
    elif re.search(r"numpy|data pointer", str(error), re.IGNORECASE):
        advice = "Export follows only PyTorch's operators. Write this step with them."
    problem = f"PyTorch cannot export the model. {cause}"
    return Blocker("export", problem, frames.location(source), advice)


def failed_branch(error: BranchError) -> Blocker:
    source, cause, advice = error.args
    return Blocker(
        "export", f"An engine cannot follow a branch on a value. {cause}", source, advice
    )


def training_mode(model: torch.nn.Module, program: ExportedProgram) -> Iterator[Blocker]:
    """A new module is in training mode, which matters only if it then draws or learns."""
    if not any(module.training for module in model.modules()):
        return
    for node in program.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        names = (argument.name for argument in schema.arguments) if schema else ()
        given = dict(zip(names, node.args, strict=False))
        learns = given.get("training") and given.get("running_mean")
        if learns or (given.get("train") and given.get("p", given.get("dropout"))):
            problem = f"The model is in training mode, which changes {describe_call(node)}."
            yield Blocker("export", problem, source_line(node), "Call model.eval() first.")
            return


def crash(node: Node, error: Exception, logged: Sequence[str]) -> Blocker:
    cause = " ".join([summary(error.__cause__ or error), *logged[:1]])
    problem = f"The converter of {describe_call(node)} crashes. {cause}"
    return Blocker("crash", problem, source_line(node), _advice(node))


def failed_build(
    error: Exception, logged: Sequence[str], program: ExportedProgram, part: Sequence[Node]
) -> Blocker:
    cause = " ".join([summary(error), *(line for line in logged if line not in str(error))])
    cause = in_users_terms(cause, shape_env_of(program))
    lines = tuple(map(_placed, part[:_MOST_SHOWN]))
    lines += (f"and {len(part) - _MOST_SHOWN} more",) * (len(part) > _MOST_SHOWN)
    if lines:
        cause += " The smallest part that fails is:"
    if node := _at_fault(error) or next(reversed(part), None):
        problem = f"Compiling failed at {describe_call(node)}. {cause}"
        return Blocker("build", problem, source_line(node), _advice(node), lines)
    advice = "No operator is at fault by itself, so look at the settings that you passed."
    return Blocker("build", f"Compiling failed. {cause}", None, advice)


def _placed(node: Node) -> str:
    inside, line = module_of(node), source_line(node)
    return describe_call(node) + f" in {inside}" * bool(inside) + f" at {line}" * bool(line)


def _at_fault(error: Exception) -> Node | None:
    """The node that the innermost pass was at, or whose layer TensorRT's message names."""
    found = None
    for frame, _ in walk_tb(error.__traceback__):
        local = frame.f_locals
        nodes = [local[name] for name in ("n", "node") if isinstance(local.get(name), Node)]
        if "/dynamo/_compiler.py" in frame.f_code.co_filename.replace("\\", "/"):
            graph = getattr(local.get("submodule"), "graph", None)
            named = set(re.findall(r"[\[/](\w+)[#\]]", str(error)))
            nodes = [node for node in graph.nodes if node.name in named] if graph else []
        found = next((node for node in nodes if node.op == "call_function"), found)
    return found


def left_to_pytorch(nodes: Sequence[Node]) -> list[Blocker]:
    """One blocker for each cause. An obstacle is one cause, wherever it reaches."""
    groups: dict[object, list[Node]] = {}
    for node in [node for node in nodes if not cannot_cross_engines(node)] or nodes:
        obstacle = node.meta.get(OBSTACLE)
        groups.setdefault(obstacle or (node.target, source_line(node)), []).append(node)
    return [_left(*group) for group in groups.values()]


def _left(node: Node, *others: Node) -> Blocker:
    reason = node.meta.get(OBSTACLE, "no converter takes it")
    problem = f"{describe_call(node)} is left to PyTorch, because {reason}."
    if others:
        problem += f" The same goes for {len(others)} more."
    return Blocker("operator", problem, source_line(node), _advice(node))


def _advice(node: Node) -> str:
    dtypes = {x.dtype for source in (node, *node.all_input_nodes) for x in tensors_of(source)}
    if torch.float64 in dtypes:
        return "Compute in float32, or pass truncate_double=True."
    return _REWRITE
