"""How `torch.compile` graphs are traced to ATen."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch.fx import GraphModule, Interpreter
from torch.fx.traceback import preserve_node_meta

from .._compat import OpOverload, backends, preserving_composites
from ..conversion.registry import CONVERTERS
from .profiles import bound_open_sizes


@contextmanager
def tracing_like_export() -> Iterator[None]:
    """Trace as export does: converters' operators whole, source lines kept, sizes bounded.

    A decomposition table cannot do the first here: a composite such as circular padding has become
    a chain of scatters before the table is consulted.
    """
    stock = backends.aot_export_joint_simple

    def trace(graph: Any, *args: Any, **kwargs: Any) -> Any:
        # From 2.15 on, stock passes the interpreter itself.
        run = Interpreter(graph).run if isinstance(graph, GraphModule) else graph
        operators = [entry.target for entry in CONVERTERS if isinstance(entry.target, OpOverload)]
        with preserving_composites(operators), preserve_node_meta():
            result = stock(run, *args, **kwargs)
        bound_open_sizes(result)
        return result

    with patch.object(backends, "aot_export_joint_simple", trace):
        yield
