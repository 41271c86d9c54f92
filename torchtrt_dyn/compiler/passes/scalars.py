"""Floats and conditions cannot cross an engine's boundary, so each stays with what uses it."""

from torch.fx import Graph, Node

from ...graph.editing import erase_unused
from ...graph.nodes import cannot_cross_engines


def give_each_user_its_own_scalars(graph: Graph) -> None:
    for user in [node for node in graph.nodes if not cannot_cross_engines(node)]:
        copies: dict[Node, Node] = {}
        with graph.inserting_before(user):
            for node in scalars_behind(user):
                copies[node] = graph.node_copy(node, lambda n, own=copies: own.get(n, n))  # type: ignore[misc]
        for source in copies.keys() & user.all_input_nodes:
            user.replace_input_with(source, copies[source])
            erase_unused(source)


def scalars_behind(user: Node) -> list[Node]:
    """In the graph's order."""
    found: set[Node] = set()
    pending = [user]
    while pending:
        sources = set(filter(cannot_cross_engines, pending.pop().all_input_nodes)) - found
        found |= sources
        pending += sources
    return sorted(found)
