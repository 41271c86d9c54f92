"""What a compilation tells its caller on the way."""

import logging
from collections.abc import Sequence

from torch.fx import Graph

from ..about import PACKAGE
from ..blockers import Blocker, warn
from ..shapes.guards.enforcement import keeps_one_trace


class Observer:
    """This one warns. `check` has one that lists everything in its report."""

    def sees(self, graph: Graph) -> None:
        """A lowered graph, before it is asked which of its nodes have converters."""

    def refuses_sizes(self, blockers: Sequence[Blocker]) -> None:
        if not keeps_one_trace():
            warn(*blockers)

    def builds_several_engines(self, reason: Blocker) -> None:
        logging.getLogger(PACKAGE).warning("%s", reason)
