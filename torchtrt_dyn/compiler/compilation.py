"""Everything that one compilation knows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch.fx import GraphModule

from ..shapes.guards.metadata import TraceMetadata
from ..shapes.guards.violations import Violation
from ..shapes.input_sizes import InputSizes
from ..shapes.intervals import Profile
from .checks import Checks
from .observer import Observer


@dataclass
class Compilation:
    module: GraphModule  # Of ATen's operators.
    settings: Any
    profiles: Sequence[Profile] = ()  # The ranges that the engines are for.
    metadata: TraceMetadata | None = (
        None  # The guards. Under torch.compile, PyTorch checks them itself.
    )
    # The further arguments of the function of stock's that builds: the `Input`s, the engine cache.
    for_stock: dict[str, Any] = field(default_factory=dict)
    others: list["Compilation"] = field(default_factory=list)  # For the sizes where guards fail.
    refused: list[Violation] = field(default_factory=list)  # Where no trace is right.
    observer: Observer = field(default_factory=Observer)
    joins_a_loop: bool = False  # Another trace, which is to share its engine, has one.
    checks: Checks = field(default_factory=lambda: Checks(0))
    codegen: Any = None  # How the model's arguments and results are flattened.

    @property
    def traces(self) -> list["Compilation"]:
        return [self, *self.others]

    @property
    def sizes(self) -> InputSizes:
        """Read anew each time, because passes replace inputs."""
        sizes = InputSizes(self.module.graph.find_nodes(op="placeholder"))
        sizes.keep_to(self.profiles or [{}])
        return sizes
