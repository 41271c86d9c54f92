"""Running a captured graph, under the same conditions as the model that it is compared with."""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Interpreter, Node

from .._compat import TorchDispatchMode, pytree
from ..operators.detection import CheckingBoxes
from .calls import Call
from .views_or_copies import without_writes

aten = torch.ops.aten

_READING_AT = {aten.embedding, aten.index, aten.index_select, aten.gather, aten.take}
_READING_AT |= {aten.index_put, aten.index_put_, aten.index_copy, aten.index_copy_}
_READING_AT |= {aten.scatter, aten.scatter_, aten.scatter_add, aten.scatter_add_, aten.index_add}

_FIRST_SEED = 0x5EED_2027  # Not one that a model would set for itself.


@contextmanager
def running(device: torch.device, seed: int) -> Iterator[None]:
    """With the kernels that a trace records, and the same random numbers for either side."""
    random.seed(seed := _FIRST_SEED + seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(CheckingBoxes())
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.callback(
            torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()
        )
        torch.backends.mha.set_fastpath_enabled(False)
        # This also fills the memory of `torch.empty`, which would differ from one run to the next.
        stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        torch.set_deterministic_debug_mode("warn")
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")  # The user has not made these calls.
        if device.type == "cuda":
            torch.cuda.default_generators[device.index or 0].manual_seed(seed)
            stack.enter_context(CheckingIndices())  # type: ignore[no-untyped-call]
        yield


class CheckingIndices(TorchDispatchMode):
    """On a GPU an index out of bounds is an assertion, which ends all use of CUDA."""

    supports_higher_order_operators = True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "overloadpacket", None) in _READING_AT:
            copies = pytree.tree_map_only(
                torch.Tensor, lambda x: x.to("cpu", copy=True), (args, kwargs or {})
            )
            with suppress(NotImplementedError):
                func(*copies[0], **copies[1])
        return func(*args, **kwargs or {})


class GraphRunner(Interpreter):
    """Its views and copies are those of the example, as an engine's are."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__(without_writes(program).graph_module)
        self._program = program
        self.extra_traceback = False
        self.on_result: Callable[[Node, Any], object] = lambda node, result: None

    def __call__(self, call: Call) -> list[Any]:
        inputs = self._program._graph_module_flat_inputs(call.args, call.kwargs)
        return list(self.run(*inputs, enable_io_processing=False))

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        """An engine's tensors have no strides for a view to fail on."""
        return (aten.reshape.default if target is aten.view.default else target)(*args, **kwargs)

    def run_node(self, n: Node) -> Any:
        self.on_result(n, result := super().run_node(n))
        return result
