"""The copies with which a compiled module keeps its state."""

import torch
from torch.fx import Graph, Node

from .._compat import pytree

COPY, COPY_EACH = torch.ops.aten.copy_.default, torch.ops.aten._foreach_copy_.default


def copied_into(graph: Graph) -> list[Node]:
    copies = (node for node in graph.nodes if node.target in (COPY, COPY_EACH))
    targets = pytree.tree_leaves([node.args[0] for node in copies])
    return [x.args[0] if x.target is torch.ops.aten.detach.default else x for x in targets]
