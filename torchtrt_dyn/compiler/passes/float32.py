"""Which graphs must do without TF32.

By default TensorRT may round the factors of a float32 matrix product to 10 bits. A model expects
that of its own products, but not of a Fourier transform, which only the pack writes as one.
TensorRT has one switch for a whole engine.
"""

from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule

from ...network.natives import Native, installed
from ...operators import fourier  # noqa: F401


def with_float32_kept(module: GraphModule, settings: Any) -> Any:
    """The settings that `module` must be built with. The user's own stay as they are."""
    has_plugin = Native.FOURIER in installed() and not settings.version_compatible
    graphs = (part.graph for part in module.modules() if isinstance(part, GraphModule))
    for node in (node for graph in graphs for node in graph.nodes):
        is_transform = node.target is torch.ops.torchtrt_dyn.fourier.default
        if is_transform and not (has_plugin and isinstance(node.args[2], int)):
            return replace(settings, disable_tf32=True)
    return settings
