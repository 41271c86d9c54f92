"""Floats and conditions cannot cross an engine's boundary, so each stays with what uses it."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch.fx import Graph, Node

from .._compat import TRTPartitioner
from ..graph.editing import erase_unused
from ..graph.nodes import cannot_cross_engines


def give_each_user_its_own_scalars(graph: Graph) -> None:
    for user in [node for node in graph.nodes if not cannot_cross_engines(node)]:
        copies: dict[Node, Node] = {}
        with graph.inserting_before(user):
            for node in _scalars_behind(user):
                copies[node] = graph.node_copy(node, lambda n, own=copies: own.get(n, n))  # type: ignore[misc]
        for source in copies.keys() & user.all_input_nodes:
            user.replace_input_with(source, copies[source])
            erase_unused(source)


@contextmanager
def partitioning_scalars_with_their_users() -> Iterator[None]:
    """The partitioner takes a node as soon as it is ready, so a scalar waits for its user."""
    stock = TRTPartitioner.find_deps

    def find_deps(partitioner: Any) -> Any:
        needs = stock(partitioner)
        for user in [node for node in needs if not cannot_cross_engines(node)]:
            group = {user, *_scalars_behind(user)}
            outside = set().union(*(needs[node] for node in group)) - group
            for node in group:
                needs[node] |= outside
        return needs

    with patch.object(TRTPartitioner, "find_deps", find_deps):
        yield


@contextmanager
def describing_scalars_quietly() -> Iterator[None]:
    """Stock warns of each float or condition that it cannot put into a layer's description."""

    def is_news(record: logging.LogRecord) -> bool:
        return not re.search(r"unparsable type.*torch\.Sym(Bool|Float)", record.getMessage())

    log = logging.getLogger("torch_tensorrt.dynamo.conversion.converter_utils")
    log.addFilter(is_news)
    try:
        yield
    finally:
        log.removeFilter(is_news)


def _scalars_behind(user: Node) -> list[Node]:
    """In the graph's order."""
    found: set[Node] = set()
    pending = [user]
    while pending:
        sources = set(filter(cannot_cross_engines, pending.pop().all_input_nodes)) - found
        found |= sources
        pending += sources
    return sorted(found)
