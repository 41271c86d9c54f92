"""How `torch.compile` graphs are traced to ATen."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from torch.fx import GraphModule, Interpreter
from torch.fx.traceback import preserve_node_meta

from .._compat import OpOverload, backends, preserving_composites
from ..registry import CONVERTERS
from .profiles import bound_open_sizes


@contextmanager
def tracing_like_export() -> Iterator[None]:
    """Trace as export does: converters' operators whole, source lines kept, sizes bounded.

    A decomposition table cannot do the first here: a composite such as circular padding has become
    a chain of scatters before the table is consulted.
    """
    stock = backends.aot_export_joint_simple

    def trace(graph: GraphModule, *args: Any, **kwargs: Any) -> Any:
        operators = [entry.target for entry in CONVERTERS if isinstance(entry.target, OpOverload)]
        with preserving_composites(operators), preserve_node_meta():
            result = stock(lambda *inputs: Interpreter(graph).run(*inputs), *args, **kwargs)
        bound_open_sizes(result)
        return result

    with patch.object(backends, "aot_export_joint_simple", trace):
        yield
