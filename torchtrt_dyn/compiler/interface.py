"""What a compiled module, or a plan, takes and returns."""

import operator
import re
from functools import partial
from typing import Any

from torch.fx import GraphModule, Node

from .._compat import prepare_inputs, pytree
from ..capture.adapters.caches import hand_caches_back, takes_a_cache
from ..errors import UsageError
from ..operators.caches import update_cache
from ..runtime.input_check import InputCheck, places_of_inputs
from ..runtime.overlaps import RefusingOverlaps
from ..runtime.saving import CONDITIONS
from ..shapes.input_sizes import NAME, InputSizes
from .compilation import Compilation
from .writes import Writes

# Where a result keeps the model's key for it, and the names of the inputs that it is next for.
KEY, NEXT_OF = "torchtrt_dyn_key", "torchtrt_dyn_next_of"


def as_the_model_is_called(
    compiled: GraphModule, compilation: Compilation, sizes: InputSizes, writes: Writes
) -> GraphModule:
    compiled.graph.set_codegen(compilation.codegen)
    compiled.recompile()
    if compilation.metadata and hasattr(compilation.codegen, "pytree_info"):
        guards = [(v.holds, v.refusal) for v in compilation.refused if v.is_enforced]
        compiled.meta[CONDITIONS] = sizes.profiles, guards
        if (input_check := InputCheck(compilation.codegen, sizes, compilation.refused)).can_refuse:
            _hook(GraphModule.register_forward_pre_hook, input_check, compiled)
        if writes:
            hook = RefusingOverlaps(places_of_inputs(compilation.codegen), writes.inputs)
            _hook(GraphModule.register_forward_pre_hook, hook, compiled)
        if takes_a_cache(compilation.codegen.pytree_info.in_spec):
            _hook(GraphModule.register_forward_hook, hand_caches_back, compiled)
    return compiled


def _hook(register: Any, hook: Any, compiled: GraphModule) -> None:
    register(compiled, hook, with_kwargs=True)
    # A graph module's copy has no hooks of its own.
    compiled._register_deepcopy_hook(partial(register, hook=hook, with_kwargs=True))


def name_outputs(compilation: Compilation, writes: Writes) -> None:
    info = getattr(compilation.codegen, "pytree_info", None)
    results = pytree.tree_leaves(compilation.module.graph.output_node().args)
    keyed = zip(results, _paths(info.out_spec) if info else (), strict=False)
    own = {result: path for result, path in list(keyed)[::-1] if isinstance(result, Node)}
    for number, result in enumerate(node for node in dict.fromkeys(results) if node in own):
        is_keyed = not all(isinstance(key, int) for key in own[result])
        key = re.sub(r"\W", "_", "_".join(map(str, own[result])))
        result.meta[KEY] = key if is_keyed else f"output{number}"
    for target, value in writes.pairs(compilation.module):
        value.meta[NEXT_OF] = [*value.meta.get(NEXT_OF, ()), binding_name(target)]
        value.meta.setdefault(KEY, f"next_{binding_name(target)}")


def _paths(spec: Any) -> list[tuple[Any, ...]]:
    """The keys that lead to each leaf. No output class is made, as it may check its fields."""
    if spec.is_leaf():
        return [()]
    context = getattr(spec.context, "_fields", spec.context)
    lists = context, *(context if isinstance(context, list | tuple) else ())
    named = (x for x in lists if isinstance(x, list | tuple) and len(x) == spec.num_children)
    keys = next((x for x in named if all(isinstance(key, str) for key in x)), None)
    pairs = zip(keys or range(spec.num_children), spec.children(), strict=True)
    return [(key, *path) for key, child in pairs for path in _paths(child)]


def binding_name(node: Node) -> str:
    name: str = node.meta.get("custom", {}).get(NAME) or ""
    return name if name.isidentifier() else str(node.target)


def in_the_models_order(stock: Any, *args: Any, **kwargs: Any) -> Any:
    """The partitioner orders an engine's inputs by their first use, and its outputs likewise."""
    module, support = stock(*args, **kwargs)
    for call in module.graph.find_nodes(op="call_module"):
        if "_run_on_acc" in call.target and not call.kwargs:
            part = module.get_submodule(call.target)
            _order_inputs(call, part)
            _order_outputs(call, part)
            part.recompile()
    module.recompile()
    return module, support


def _order_inputs(call: Node, part: GraphModule) -> None:
    pairs = list(zip(call.args, part.graph.find_nodes(op="placeholder"), strict=True))
    order: dict[Any, int] = {x: i for i, x in enumerate(call.graph.find_nodes(op="placeholder"))}
    pairs.sort(key=lambda pair: order.get(pair[0], len(order)))
    call.args = tuple(given for given, _ in pairs)
    for given, node in reversed(pairs):
        if node is not (first := next(iter(part.graph.nodes))):
            first.prepend(node)
        if isinstance(given, Node) and given in order:
            node.target = binding_name(given)


def _order_outputs(call: Node, part: GraphModule) -> None:
    """Caches come first: the runtime hides an aliased output that no other follows."""
    output: Any = part.graph.output_node()
    results, wanted = output.args[0], pytree.tree_leaves(call.graph.output_node().args)
    if not isinstance(results, tuple | list) or any(
        u.target != operator.getitem for u in call.users
    ):
        return
    places = {item.args[1]: wanted.index(item) for item in call.users if item in wanted}
    order = sorted(
        range(len(results)),
        key=lambda i: (results[i].target is not update_cache, places.get(i, len(wanted))),
    )
    output.args = (tuple(results[i] for i in order),)
    if isinstance(values := call.meta.get("val"), tuple | list):
        call.meta["val"] = type(values)(values[i] for i in order)
    for item in list(call.users):
        index: Any = item.args[1]
        item.args = (call, order.index(index))


def with_state_in_place(whole: Compilation, writes: Writes, takes_buffers: bool) -> dict[str, Any]:
    """Stock's arguments for a bare plan, around which nothing copies a new value back."""
    if not writes:
        return whole.for_stock
    in_place = all(value.target is update_cache for _, value in writes.pairs(whole.module))
    if not in_place or (writes.buffers and not takes_buffers):
        raise UsageError(
            f"This plan would drop the model's write at {writes.line}\n"
            "torchtrt_dyn.check(...).save_engine(...) makes a plan that returns the new values."
        )
    output: Any = whole.module.graph.output_node()
    output.args = (output.args[0][: -len(writes)],)  # Stock appends aliased outputs by itself.
    whole.module.recompile()
    given = dict(whole.for_stock)
    given["inputs"] = [*given["inputs"], *prepare_inputs(list(writes.buffers.values()))]
    if names := given.get("input_binding_names"):
        lifted = writes.targets(whole.module)[len(writes.inputs) :]
        given["input_binding_names"] = [*names, *(node.name for node in lifted)]
    return given
