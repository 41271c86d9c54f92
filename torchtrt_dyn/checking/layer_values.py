"""The values between an engine's layers. The CPU evaluation shows them, and a GPU does not."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import torch

from .._compat import pytree, trt
from ..capture.calls import Call
from ..graph.nodes import arguments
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


class Choice(NamedTuple):
    positions: torch.Tensor
    is_the_best: bool  # Of the scores that the engine itself had.


def top_k_choices(compiled: Any, calls: Sequence[Call]) -> list[Choice]:
    found: list[Choice] = []

    def look(engine: CpuEngine, inputs: Sequence[Any]) -> None:
        nodes = [n for n in engine.converted if n.target is torch.ops.aten.topk.default]
        tensors = {
            node: [getattr(x, "itensor", x) for x in (engine.converted[node.args[0]], results[-1])]  # type: ignore[index]
            for node in nodes
            if (results := engine.converted[node])
        }
        wanted = [x for pair in tensors.values() for x in pair if isinstance(x, trt.ITensor)]
        values = engine.network.values_of(engine.bound(copies(inputs)), wanted) if wanted else {}
        for node, pair in tensors.items():
            if all(isinstance(x, trt.ITensor) and x in values for x in pair):
                scores, positions = values[pair[0]], values[pair[1]].long()
                found.append(Choice(positions, _are_the_best(positions, scores, arguments(node))))

    watch(compiled, calls, look)
    return found


def _are_the_best(positions: torch.Tensor, scores: torch.Tensor, given: Mapping[str, Any]) -> bool:
    dim = given["dim"]
    if not scores.numel() or scores.ndim != positions.ndim or scores.isnan().any():
        return True
    if not ((positions >= 0) & (positions < scores.shape[dim])).all():
        return False
    best = scores.topk(positions.shape[dim], dim, given["largest"]).values
    return torch.equal(scores.gather(dim, positions).sort(dim).values, best.sort(dim).values)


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
