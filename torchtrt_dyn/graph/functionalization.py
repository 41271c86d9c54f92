"""Making a graph's writes in place into operators that give new tensors.

Only memory that is written is looked at. A write makes the next value of its base, and each view of
that base is then taken again. An input or a buffer gets its last value by a `copy_` at the end.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._compat import OpOverload
from .editing import insert_before, replace_results
from .families import SPLITS
from .nodes import memory_of, tensors_of, traced
from .programs import every_node
from .retracing import NeedsWholeTrace, Retracer, call_of, outline

aten = torch.ops.aten

_GRAD_MODE = torch.ops.higher_order.wrap_with_set_grad_enabled
_AUTOCAST = torch.ops.higher_order.wrap_with_autocast
_VIEWS_IN_PLACE = {"detach_", "squeeze_", "unsqueeze_", "t_", "transpose_"}
_VIEWS_IN_PLACE |= {"swapaxes_", "swapdims_"}


def functionalize(module: GraphModule, retracer: Retracer) -> None:
    """For the module of an exported program."""
    _inline_blocks(module)
    graph = module.graph
    if any(getattr(node.target, "__name__", "").startswith("_vmap_") for node in every_node(graph)):
        raise NeedsWholeTrace("it uses vmap")
    # A functional program's own copies at the end have no traced value.
    writes = [node for node in graph.nodes if is_write(node) and "val" in node.meta]
    writes = [node for node in writes if not _became_a_view(node)]
    memories = _Memories(module, retracer, writes)
    for node in list(graph.nodes) if writes else ():
        memories.visit(node)


def is_write(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def _inline_blocks(module: GraphModule) -> None:
    """Those of `torch.no_grad()`, and of `torch.autocast(enabled=False)`, change nothing here."""
    graph = module.graph
    while blocks := [node for node in graph.nodes if node.target in (_GRAD_MODE, _AUTOCAST)]:
        for block in blocks:
            if block.target is _AUTOCAST and block.args[2]:
                raise NeedsWholeTrace("it uses autocast")
            name, *operands = block.args[1 if block.target is _GRAD_MODE else 4 :]
            assert isinstance(name, Node)
            body = attrgetter(str(name.target))(module).graph
            copies: Any = dict(zip(body.find_nodes(op="placeholder"), operands, strict=True))
            with graph.inserting_before(block):
                results = graph.graph_copy(body, copies)
            for inner in body.find_nodes(op="get_attr"):
                copies[inner].target = f"{name.target}.{inner.target}"
            replace_results(block, results)
            graph.erase_node(name)


def _became_a_view(node: Any) -> bool:
    """After `x.unsqueeze_(0)`, a graph reads `x` only from that node."""
    if torch.Tag.inplace_view not in node.target.tags:
        return False
    name = node.target.__name__.partition(".")[0]
    overload = "int" if name == "transpose_" else node.target._overloadname
    if name not in _VIEWS_IN_PLACE or (name != "detach_" and node.args[0].op != "call_function"):
        raise NeedsWholeTrace(f"{node.target} changes a tensor's shape")
    node.target = getattr(getattr(aten, name[:-1]), overload)
    return True


def memories_of(node: Node) -> set[int]:
    return {memory_of(x) for x in tensors_of(node) if x.layout == torch.strided}


class _Memories:
    def __init__(self, module: GraphModule, retracer: Retracer, writes: list[Node]) -> None:
        self._module, self._retracer, self._writes = module, retracer, set(writes)
        self._written = {_target_of(node) for node in writes}
        self._bases: dict[int, Node] = {}
        self._holds: dict[Node, set[int]] = {}  # The written memory of each base and each view.
        self._recipes: dict[Node, Any] = {}  # The first arguments of each view.
        self._now: dict[Node, Node] = {}  # Where a base or a view has its present value, if it has.

    def visit(self, node: Node) -> None:
        if node in self._writes:
            return self._write(node)
        if node.op == "output":
            self._copy_back(node)
        held = memories_of(node) & self._written if node.op != "output" and node.users else set()
        sources = [source for source in node.all_input_nodes if source in self._holds]
        if held:
            self._note(node, held, {m for source in sources for m in self._holds[source]})
        for source in sources:
            node.replace_input_with(source, self._present(source, node))

    def _note(self, node: Node, held: set[int], inherited: set[int]) -> None:
        self._holds[node], self._now[node] = held, node
        if node.target is aten.as_strided.default:
            raise NeedsWholeTrace("as_strided reads memory that is written")
        if held <= inherited:
            self._recipes[node] = _Recipe(node)
        elif isinstance(traced(node), torch.Tensor) and held.isdisjoint(self._bases):
            self._bases |= dict.fromkeys(held, node)
        elif isinstance(traced(node), torch.Tensor) or held & inherited:
            raise NeedsWholeTrace("two inputs or buffers share memory that is written")
        else:  # Each of several results is a base of its own.
            del self._holds[node]

    def _present(self, node: Node, user: Node) -> Node:
        if node not in self._holds:
            return node
        if node not in self._now:
            with user.graph.inserting_before(user):
                recipe = self._recipes[node]
                args, kwargs = recipe.arguments(lambda source: self._present(source, user))
                self._now[node] = user.graph.call_function(recipe.target, args, kwargs)
            self._now[node].meta = dict(node.meta)
        return self._now[node]

    def _write(self, node: Any) -> None:
        target, memory = node.args[0], _target_of(node)
        base, views = self._bases[memory], self._views_up_to(target, memory)
        steps = [*(self._recipes[view] for view in views), _Recipe(node)]
        # What the write reads, it reads as it was before.
        on_the_way = {base, *views}
        others = [x for step in steps[:-1] for x in step.all_input_nodes if x not in on_the_way]
        steps[-1].args = node.args[1:]
        others = list(dict.fromkeys([*others, *steps[-1].all_input_nodes]))

        def written(whole: torch.Tensor, *given: Any) -> torch.Tensor:
            read = dict(zip(others, given, strict=True))
            values = read | {base: whole}
            for view in views:
                values[view] = _view(self._recipes[view], values)
            args, kwargs = steps[-1].arguments(read.__getitem__)
            node.target(values[target], *args, **kwargs)
            return whole

        places = {x: place for place, x in enumerate([*others, base, *views])}
        key = tuple(outline(step, places) for step in steps), places[target]
        operands = [self._present(x, node) for x in (base, *others)]
        value = self._retracer.inline(node, written, key, operands)
        if value is not operands[0]:  # Later views and writes count on the strides of the base.
            value.meta["val"] = traced(base)
        for stale in [x for x in self._now if memory in self._holds.get(x, ())]:
            del self._now[stale]
        self._now[base] = value
        node.replace_all_uses_with(target)
        node.graph.erase_node(node)

    def _views_up_to(self, node: Node, memory: int) -> list[Node]:
        if node is self._bases[memory]:
            return []
        sources = self._recipes[node].all_input_nodes
        source = next(x for x in sources if memory in self._holds.get(x, ()))
        return [*self._views_up_to(source, memory), node]

    def _copy_back(self, output: Node) -> None:
        kept = dict(self._module.named_buffers(remove_duplicate=False))
        for base in self._bases.values():
            if base.op == "get_attr" and base.target not in kept:
                raise NeedsWholeTrace(f"it writes to {base.target}, which is no buffer")
            if base.op in ("placeholder", "get_attr"):
                insert_before(output, aten.copy_.default, base, self._now[base], value=traced(base))


class _Recipe:
    """A node's call as it was traced, before its operands were replaced by later values."""

    def __init__(self, node: Node) -> None:
        self.target: Any = node.target
        self.args, self.kwargs = node.args, node.kwargs

    @property
    def all_input_nodes(self) -> list[Node]:
        found: list[Node] = []
        self.arguments(found.append)
        return found

    def arguments(self, value_of: Callable[[Node], Any]) -> Any:
        return torch.fx.node.map_arg((self.args, self.kwargs), value_of)


def _view(recipe: _Recipe, values: dict[Node, Any]) -> Any:
    """To put back a piece, PyTorch would guard on the last one's length, or fix every size."""
    result = call_of(recipe, values)
    if recipe.target not in (*SPLITS, aten.unbind.int):
        return result
    (x, *rest), named = recipe.arguments(values.__getitem__)
    if recipe.target is aten.unbind.int:
        return [x.select(named.get("dim", *rest or [0]), i) for i in range(len(result))]
    axis = named.get("dim", *rest[1:] or [0])
    return x.split_with_sizes([piece.shape[axis] for piece in result], axis)


def _target_of(write: Any) -> int:
    """The memory of its first operand, if it writes to that alone and returns it."""
    written = [
        a.alias_info is not None and a.alias_info.is_write for a in write.target._schema.arguments
    ]
    is_plain = written[0] and not any(written[1:]) and isinstance(write.args[0], Node)
    # A loaded program does not say which of its tensors share memory.
    if not (
        is_plain
        and len(memories := memories_of(write)) == 1
        and memories == memories_of(write.args[0])
    ):
        raise NeedsWholeTrace(f"what {write.target} writes to is not known")
    return memories.pop()
