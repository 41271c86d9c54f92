"""Before an engine is built, it is made to refuse every size at which its trace may be wrong."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar

from torch.fx import GraphModule

from ...errors import UsageError
from ...switch import setting
from ..input_sizes import InputSizes
from .assertions import assert_guards, assert_on_values, assert_relations
from .metadata import TraceMetadata
from .origins import Origin
from .violations import Violation

_keeps_one_trace = ContextVar("keeps_one_trace", default=False)


def enforce_guards() -> AbstractContextManager[None]:
    """Inside this block a model is traced once, and its engine refuses the sizes of other branches.

    It saves the time of further traces, and it does not warn. Only a length of 0 or 1 is still
    traced, because so many libraries branch on those.

    Example:
        >>> rows = torch_tensorrt.Input(min_shape=(1, 4), opt_shape=(2, 4), max_shape=(8, 4))
        >>> with torchtrt_dyn.enforce_guards():
        ...     engine = torch_tensorrt.compile(torch.nn.Linear(4, 2).cuda(), inputs=[rows])
    """
    return setting(_keeps_one_trace, True)


def keeps_one_trace() -> bool:
    return _keeps_one_trace.get()


def enforce(
    module: GraphModule, sizes: InputSizes, metadata: TraceMetadata, violations: Sequence[Violation]
) -> None:
    enforced = [violation for violation in violations if violation.is_enforced]
    for violation in enforced:
        if not all(violation.holds_at(sizes.point("opt", profile)) for profile in sizes.profiles):
            raise UsageError(
                "TensorRT cannot build an engine that refuses its own opt size, so choose "
                f"another. {violation.as_blocker()}"
            )
    assert_guards(module.graph, sizes, enforced)
    assert_relations(module.graph, sizes)
    # Stock drops the conditions on sizes that are read from values, with every other.
    guards = [guard for guard in metadata.guards.values() if guard.origin is not Origin.LAYOUT]
    assert_on_values(module.graph, sizes, guards)
    module.recompile()
