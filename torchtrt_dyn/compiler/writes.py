"""A model's writes to its inputs and buffers.

An engine keeps nothing between calls. So what is written becomes an input, its new value becomes an
output, and the compiled module copies the one into the other.
"""

import re
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._compat import fake_mode_of
from ..capture.state import LIFTED
from ..errors import UsageError
from ..graph.copies import COPY, COPY_EACH
from ..graph.editing import insert_before
from ..graph.nodes import source_line, traced
from ..runtime.overlaps import first_overlap
from ..shapes.input_sizes import NAME

aten = torch.ops.aten

# Where an input that is a buffer keeps the buffer's path in the model, as an identifier.
BUFFER = "torchtrt_dyn_buffer"


class Writes:
    def __init__(self, modules: Sequence[GraphModule]) -> None:
        """Those of every trace of one model."""
        self.inputs: list[int] = []  # The places of the written ones among all inputs.
        self.buffers: dict[str, torch.Tensor] = {}
        self.line: str | None = None  # Of the first write.
        for module in modules:
            for target, value in _copies(module).values():
                self.line = self.line or source_line(value)
                if target.op == "get_attr":
                    self.buffers[str(target.target)] = attrgetter(str(target.target))(
                        module
                    ).detach()
                elif (place := _inputs(module).index(target)) not in self.inputs:
                    self.inputs.append(place)
        for module in modules if self.buffers else ():
            self._refuse_other_names(module)

    def _refuse_other_names(self, module: GraphModule) -> None:
        """`torchtrt_dyn.export` ties a view of state to that state. A plain export does not."""
        read = [str(node.target) for node in module.graph.find_nodes(op="get_attr") if node.users]
        held = {name: attrgetter(name)(module) for name in read} | self.buffers
        if pair := first_overlap([*held.values()], map([*held].index, self.buffers)):
            written, other = ([*held][place] for place in pair)
            raise UsageError(
                f"An engine cannot keep the write to {written} at {self.line}\n"
                f"{other} shares its memory. Export with torchtrt_dyn.export, which ties the two."
            )

    def __len__(self) -> int:
        return len(self.inputs) + len(self.buffers)

    def lift(self, module: GraphModule) -> None:
        """Buffers become the last inputs, and the new values the last outputs."""
        if not self:
            return
        graph, values = module.graph, {}
        for name, buffer in self.buffers.items():
            last = (others := _inputs(module))[-1:]
            with graph.inserting_after(*last) if last else graph.inserting_before(None):
                lifted = graph.placeholder(key := _key(name))
            lifted.target = lifted.name
            with fake_mode_of(module):
                example = torch.empty(buffer.shape, dtype=buffer.dtype, device=buffer.device)
            is_taken = key in (x.meta.get("custom", {}).get(NAME, x.name) for x in others)
            lifted.meta = {"val": example, "custom": {NAME: "self_" * is_taken + key, BUFFER: key}}
            for read in graph.find_nodes(op="get_attr"):
                if read.target == name:
                    read.replace_all_uses_with(lifted)
                    graph.erase_node(read)
        for copy, (target, value) in _copies(module).items():
            copy.replace_all_uses_with(value)
            graph.erase_node(copy)
            values[target] = value
        output: Any = graph.output_node()
        output.args = ((*output.args[0], *(values.get(x, x) for x in self.targets(module))),)
        module.recompile()

    def targets(self, module: GraphModule) -> list[Node]:
        inputs = _inputs(module)
        return [*(inputs[i] for i in self.inputs), *inputs[len(inputs) - len(self.buffers) :]]

    def pairs(self, module: GraphModule) -> list[tuple[Node, Node]]:
        """Each input that is state, with its next value."""
        results: Any = module.graph.output_node().args[0]
        return list(zip(self.targets(module), results[len(results) - len(self) :], strict=True))

    def keep(self, compiled: GraphModule, are_in_place: Sequence[bool]) -> None:
        """Undo `lift`. A single copy does nothing where the engine has already written in place."""
        if not self:
            return
        graph, pairs = compiled.graph, self.pairs(compiled)
        output: Any = graph.output_node()
        results = [_apart(x, output) for x in output.args[0]]
        own = len(results) - len(self)
        together = {}  # One call, and on a GPU one kernel.
        for (target, _), value, is_in_place in zip(pairs, results[own:], are_in_place, strict=True):
            if getattr(traced(target), "requires_grad", False):
                target = insert_before(output, aten.detach.default, target, value=traced(target))
            if is_in_place:
                insert_before(output, COPY, target, value, value=traced(target))
            else:
                together[target] = value
        if together:
            insert_before(output, COPY_EACH, [*together], [*together.values()], value=None)
        output.args = (tuple(results[:own]),)
        lifted = self.targets(compiled)[len(self.inputs) :]
        for node, (name, buffer) in zip(lifted, self.buffers.items(), strict=True):
            name = _register(compiled, name, buffer)
            with graph.inserting_after(_inputs(compiled)[-1]):
                read = graph.get_attr(name)
            read.meta = node.meta
            node.replace_all_uses_with(read)
            graph.erase_node(node)
        compiled.recompile()


def _key(buffer: str) -> str:
    return re.sub(r"\W", "_", buffer.removesuffix(LIFTED))


def _inputs(module: GraphModule) -> list[Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def _copies(module: GraphModule) -> dict[Node, tuple[Node, Node]]:
    """In a functional graph, these are at the end, and are all of its writes."""
    nodes: Any = module.graph.find_nodes(op="call_function", target=COPY)
    return {n: n.args[:2] for n in nodes if n.args[0].op in ("placeholder", "get_attr")}


def _apart(result: Any, output: Node) -> Any:
    """What PyTorch computes may be a view of state, which is about to change."""
    if not isinstance(result, Node) or isinstance(traced(result), torch.SymInt | int):
        return result
    source = result.args[0] if result.op == "call_function" and result.args else result
    is_engines = "_run_on_acc" in str(getattr(source, "target", ""))
    return (
        result if is_engines else insert_before(output, torch.clone, result, value=traced(result))
    )


def _register(compiled: GraphModule, name: str, buffer: torch.Tensor) -> str:
    """Under the model's own name, unless a path leads there: stock saves only flat modules."""
    name = _key(name)
    while hasattr(compiled, name) and name not in compiled._buffers:
        name += "_"
    compiled.register_buffer(name, buffer)
    return name
