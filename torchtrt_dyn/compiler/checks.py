"""Checks on values. An engine cannot raise for one, so an output says whether each has passed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from .._compat import fake_mode_of
from ..graph.editing import insert_before
from ..graph.nodes import arguments, tensors_of, traced
from ..graph.signs import is_always_within, start_of_count
from ..operators.checks import FAILED, RAISES
from .passes.inlining import inline

aten = torch.ops.aten

# Where that output keeps the message of each check, and how a node around the engine is marked.
MESSAGES, IS_A_CHECK = "torchtrt_dyn_checks", "torchtrt_dyn_is_a_check"

_ASSERTIONS = aten._assert_async.default, aten._assert_async.msg
_OUTSIDE = "An index into a tensor of integers or booleans is out of bounds."
_BY_ONE_INDEX = {
    aten.gather,
    aten.index_select,
    aten.scatter,
    aten.scatter_add,
    aten.scatter_reduce,
}
_BY_ONE_INDEX |= {aten.index_reduce}
_BY_SEVERAL = {aten.index, aten.index_put}

Conditions = dict[str, list[Node]]


class Checks:
    """Those of every trace of one model. Their output comes before the `after` last ones."""

    def __init__(self, after: int) -> None:
        self.messages: list[str] = []
        self._after = after

    def lift(self, modules: Sequence[GraphModule], find: Callable[[Graph], Conditions]) -> None:
        found = [find(module.graph) for module in modules]
        new = list(dict.fromkeys(message for conditions in found for message in conditions))
        for module, conditions in zip(modules, found, strict=True) if new else ():
            output: Any = module.graph.output_node()
            results, place = list(output.args[0]), len(output.args[0]) - self._after
            earlier = [results.pop(place := place - 1)] if self.messages else []
            self._device = next(x.device for node in module.graph.nodes for x in tensors_of(node))
            groups = [conditions.get(message, []) for message in new]
            results.insert(place, inline(output, _passed, earlier, groups, self._device))
            output.args = (tuple(results),)
            module.recompile()
        self.messages += new

    def output_of(self, module: GraphModule) -> Any:
        results: Any = module.graph.output_node().args[0]
        return results[-1 - self._after]

    def keep(self, compiled: GraphModule) -> None:
        """Undo `lift`. Only a check that eager makes in Python waits for the GPU."""
        if not self.messages:
            return
        output: Any = compiled.graph.output_node()
        last, passed = output.prev, self.output_of(compiled)
        with fake_mode_of(compiled):
            there = torch.empty(len(self.messages), dtype=torch.bool, device=self._device)
            values = there[0], there.cpu(), there.cpu()[0]
        here = None
        for number, message in enumerate(self.messages):
            waits = message.startswith(RAISES)
            if waits and here is None:
                here = insert_before(output, aten._to_copy.default, passed, value=values[1])
                here.kwargs = {"device": torch.device("cpu")}
            source, value = (here, values[2]) if waits else (passed, values[0])
            holds = insert_before(output, aten.select.int, source, 0, number, value=value)
            insert_before(output, aten._assert_async.msg, holds, message, value=None)
        while (last := last.next) is not output:
            last.meta[IS_A_CHECK] = True
        results = list(output.args[0])
        del results[-1 - self._after]
        output.args = (tuple(results),)
        compiled.recompile()


def _passed(earlier: list[torch.Tensor], groups: list[list[torch.Tensor]], device: Any) -> Any:
    def all_of(conditions: list[torch.Tensor]) -> torch.Tensor:
        flat = [x.bool().reshape(-1) for x in conditions]
        return torch.cat(flat or [torch.ones(1, dtype=torch.bool, device=device)]).all().reshape(1)

    return torch.cat([*earlier, *map(all_of, groups)])


def assertions(graph: Graph) -> Conditions:
    """It takes them out of the graph."""
    found = defaultdict[str, list[Any]](list)
    for node in [node for node in graph.nodes if node.target in _ASSERTIONS]:
        found[str(node.args[1]) if node.args[1:] else FAILED].append(node.args[0])
        graph.erase_node(node)
    return found


def indices_into_integers(graph: Graph) -> Conditions:
    """A float that is read or written outside its axis becomes NaN, and needs no check."""
    output, found = graph.output_node(), []
    for node in graph.nodes:
        operator = getattr(node.target, "overloadpacket", None)
        if operator not in (*_BY_ONE_INDEX, *_BY_SEVERAL, aten.embedding) or not node.users:
            continue
        source: Any = node.args[0]
        if (x := traced(source)).is_floating_point() or not x.ndim:
            continue
        for axis, index in _indices(node, operator):
            length = x.shape[axis]
            is_a_count = (start := start_of_count(index)) is not None and start >= 0
            if not (is_a_count or is_always_within(index, length)):
                found.append(
                    inline(output, _is_inside, index, source, axis, operator in _BY_SEVERAL)
                )
    return {_OUTSIDE: found} if found else {}


def _indices(node: Any, operator: Any) -> list[tuple[int, Any]]:
    if operator not in _BY_SEVERAL:
        given = arguments(node)
        return [(given.get("dim", 0), given.get("index", given.get("indices")))]
    found, axis = [], 0
    for index in node.args[1]:
        is_mask = index is not None and traced(index).dtype in (torch.bool, torch.uint8)
        found += [(axis, index)] * (index is not None and not is_mask)
        axis += traced(index).ndim if is_mask else 1
    return found


def _is_inside(index: torch.Tensor, x: torch.Tensor, axis: int, may_count_back: bool) -> Any:
    length = x.shape[axis]
    return (index < length) & (index >= (-length if may_count_back else 0))
