"""What keeps an engine out of a CUDA graph, which replays a fixed list of kernels."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from torch.fx import Node

from ..dispatch.bridge import Bridge
from ..graph.nodes import describe

_LAYERS = {
    "TRIP_LIMIT": "a loop",
    "CONDITION": "a conditional",
    "NON_ZERO": "a size that depends on values",
    "NMS": "a size that depends on values",
}
_EMPTY = "an output that may be empty, which before Torch-TensorRT 2.15 needs an output allocator"


def obstacles_to_capture(interpreter: Any) -> list[str]:
    """Of a finished network. Each names its cause, and the operator and line where it has them."""
    return list(dict.fromkeys(_obstacles(interpreter)))


def _obstacles(interpreter: Any) -> Iterator[str]:
    ctx, nodes = interpreter.ctx, {node.name: node for node in interpreter.module.graph.nodes}
    causes = Bridge.of(ctx).allocator_causes
    for node in causes:
        yield _EMPTY if node.op == "output" else _placed(_LAYERS["NON_ZERO"], node)
    for layer in map(ctx.net.get_layer, range(ctx.net.num_layers)):
        if layer.type.name in _LAYERS:
            name = re.search(r"(\w+)#\d+\]$", layer.name)
            yield _placed(_LAYERS[layer.type.name], nodes.get(name[1]) if name else None)
    if ctx.requires_output_allocator and not causes:  # A stock converter asked for it.
        yield _LAYERS["NON_ZERO"]
    for tensor in map(ctx.net.get_input, range(ctx.net.num_inputs)):
        if tensor.is_shape_tensor:
            yield f"the integer input {tensor.name}, whose first value a graph would replay"
    if ctx.compilation_settings.enable_weight_streaming:
        yield "weights that are streamed"


def _placed(cause: str, node: Node | None) -> str:
    return f"{cause}, in {describe(node)}" if node else cause


def capture_lines(obstacles: Sequence[str]) -> list[str]:
    if not obstacles:
        return ["Nothing in the engine keeps it from being captured in a CUDA graph."]
    title = "Do not count on capturing the engine in a CUDA graph. It has:"
    return [title, *(f"  {obstacle}" for obstacle in obstacles)]
