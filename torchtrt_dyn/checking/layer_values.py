"""The values between an engine's layers. The CPU evaluation shows them, and a GPU does not."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch

from .._compat import pytree, trt
from ..capture.calls import Call
from ..runtime.cpu.engine import CpuEngine, engine_of


def watch(compiled: Any, calls: Sequence[Call], look: Callable[[Any, Any], None]) -> None:
    """Make the calls, and show `look` each engine with its inputs before it runs."""
    with ExitStack() as stack, suppress(Exception):  # What cannot be run shows nothing.
        for module in filter(engine_of, compiled.modules()):
            hook = module.register_forward_pre_hook(lambda m, inputs: look(engine_of(m), inputs))
            stack.enter_context(hook)
        for call in (call.copied_to(torch.device("cpu")) for call in calls):
            compiled(*call.args, **call.kwargs)


def copies(inputs: Sequence[Any]) -> list[Any]:
    return [x.clone() if torch.is_tensor(x) else x for x in inputs]


def chosen_positions(compiled: Any, calls: Sequence[Call]) -> list[torch.Tensor]:
    """What each top-k chose."""
    found: list[torch.Tensor] = []

    def look(engine: CpuEngine, inputs: Sequence[Any]) -> None:
        values = engine.network.every_value(engine.bound(copies(inputs)))
        for node, results in engine.converted.items():
            if node.target is torch.ops.aten.topk.default and results:
                positions = getattr(results[-1], "itensor", results[-1])
                found.extend([values[positions].long()] if positions in values else [])

    watch(compiled, calls, look)
    return found


def held(converted: Any, values: Mapping[trt.ITensor, torch.Tensor], eagers: Any) -> Any:
    """What the engine has for a node's result, and `eagers` where it has nothing."""

    def value(result: Any, like: Any) -> Any:
        tensor = getattr(result, "itensor", result)
        if not (torch.is_tensor(like) and isinstance(tensor, trt.ITensor) and tensor in values):
            return like
        x = values[tensor].to(like.dtype)
        return x.reshape(()) if not like.ndim and x.numel() == 1 else x

    if torch.is_tensor(eagers) and isinstance(converted, tuple):  # A pad that its user applies.
        return eagers
    results, (likes, spec) = pytree.tree_leaves(converted), pytree.tree_flatten(eagers)
    return spec.unflatten([*map(value, results, likes), *likes[len(results) :]])
