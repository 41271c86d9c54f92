"""`torch_tensorrt.runtime.enable_cudagraphs`, for a module that a CUDA graph would get wrong."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from ..errors import UsageError
from ..graph.copies import copied_into
from ..graph.nodes import traced


def refuse_unsafe_capture(stock: Callable[..., Any], compiled_module: Any) -> Any:
    for module in (m for m in compiled_module.modules() if isinstance(m, GraphModule)):
        graph = module.graph
        # Stock then captures the whole module, after three calls of its own on made-up inputs.
        is_whole = any("_run_on_gpu" in name for name, _ in module.named_children())
        if is_whole and copied_into(graph):
            raise UsageError(
                "A CUDA graph would corrupt the state of this model, because a part of it is left "
                "to PyTorch. Make one engine of it, or run it without a CUDA graph."
            )
        for node in graph.find_nodes(op="placeholder") if module is compiled_module else ():
            if isinstance(traced(node), torch.SymInt) and node.users:
                raise UsageError(
                    f"A CUDA graph would replay the first value of the integer {node.target}. "
                    "Pass it as the length of a tensor, or run without a CUDA graph."
                )
    return stock(compiled_module)
