"""Torch-TensorRT's interpreter, which turns a graph into a network."""

import re
from collections.abc import Callable
from typing import Any

from .._compat import member_since, pytree
from ..compiler.checks import MESSAGES
from ..compiler.interface import KEY, NEXT_OF
from ..compiler.writes import BUFFER
from ..dispatch.bridge import Bridge
from ..runtime.plans import name_of_network


def finish_network(
    stock: Callable[..., Any], interpreter: Any, target: str, args: Any, kwargs: Any
) -> Any:
    node = interpreter.ctx.current_node = interpreter.module.graph.output_node()
    outputs = stock(interpreter, target, Bridge.of(interpreter.ctx).finish(node, args), kwargs)
    if member_since((2, 14), interpreter, "_user_output_binding_names") is None:
        keys = [getattr(x, "meta", {}).get(KEY) for x in pytree.tree_leaves(node.args)]
        _rename_outputs(interpreter, keys)
    results = zip(pytree.tree_leaves(node.args), interpreter._output_names, strict=False)
    sources = {s: name for x, name in results for s in getattr(x, "meta", {}).get(NEXT_OF, ())}
    inputs = interpreter.module.graph.find_nodes(op="placeholder")
    state = [x.target for x in inputs if BUFFER in x.meta.get("custom", {}) and x.target in sources]
    ctx = interpreter.ctx
    checks = [m for x in node.all_input_nodes for m in x.meta.get(MESSAGES, ())]
    ctx.net.name = name_of_network(sources, state, checks, ctx.requires_output_allocator)
    return outputs


def _rename_outputs(interpreter: Any, keys: list[str | None]) -> None:
    net, old = interpreter.ctx.net, list(interpreter._output_names)
    if not any(keys) or len(old) < len(keys):
        return
    taken, new = set(interpreter._input_names), {}
    for index, name in enumerate(old):
        net.get_output(index).name = f"{name} for now"
        new[name] = (keys[index] if keys[index:] else None) or f"result{index}"
        while new[name] in taken:
            new[name] += "_out"
        taken.add(new[name])
    for index, name in enumerate(old):
        net.get_output(index).name = interpreter._output_names[index] = new[name]
    if aliased := member_since((2, 14), interpreter, "_aliased_io"):
        interpreter._aliased_io = {new[name]: source for name, source in aliased.items()}


def warn_of_news(stock: Callable[..., None], message: object, *args: Any, **kwargs: Any) -> None:
    if not re.search(r"unparsable type.*torch\.Sym(Bool|Float)", str(message)):
        stock(message, *args, **kwargs)
