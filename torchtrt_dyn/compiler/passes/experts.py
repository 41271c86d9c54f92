"""Each library's grouped matrix product becomes the pack's one."""

from typing import Any

import torch
from torch.fx import Graph

from ...dispatch.registry import REWRITTEN
from ...graph.nodes import arguments, traced
from ...operators.experts import grouped_mm
from .inlining import inline

# By name, because a library's operator exists only once it is imported.
_GROUPED = "aten._grouped_mm.default", "transformers.grouped_mm_fallback.default"
REWRITTEN[torch.ops.aten._grouped_mm.default] = "grouped_mm, and transformers' experts"


def unify_grouped_matmuls(graph: Graph) -> None:
    for node in [node for node in graph.nodes if str(node.target) in _GROUPED]:
        given: list[Any] = list(arguments(node).values())
        a, b, ends, *options = given
        ranks = traced(a).ndim, traced(b).ndim
        if options[:1] not in ([], [None]) or traced(node).dtype != traced(a).dtype:
            continue  # A bias, or a wider result.
        if ranks == (2, 3):
            result = inline(node, grouped_mm, a, b, ends)
        elif ranks == (3, 3):
            result = inline(node, torch.matmul, a, b)
        else:
            continue  # Only gradients need the other two forms.
        node.replace_all_uses_with(result)
        graph.erase_node(node)
