"""What release 2.11 lacks or gets wrong, and 2.14 has put right."""

import itertools
import operator
import sys
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from packaging.version import Version
from torch.fx import GraphModule

from ._compat import TRTInterpreter, backends, torch_tensorrt
from .switch import Hook


def hooks() -> list[Hook]:
    if Version(torch_tensorrt.__version__).release >= (2, 14):
        return []
    return [_providing_current_node, _keeping_inputs_first, _pooling_without_guards]


def _providing_current_node() -> AbstractContextManager[object]:
    stock = TRTInterpreter.call_function

    def call_function(self: Any, *args: Any) -> Any:
        self.ctx.current_node = self._cur_node
        return stock(self, *args)

    return patch.object(TRTInterpreter, "call_function", call_function)


def _keeping_inputs_first() -> AbstractContextManager[object]:
    """Stock puts nodes between a graph's inputs, and then miscounts the inputs."""
    owner = sys.modules[backends.remove_sym_nodes.__module__]
    stock = owner.replace_symint_with_sym_size

    def replace(module: GraphModule) -> GraphModule:
        stock(module)
        for node, following in itertools.pairwise(module.graph.find_nodes(op="placeholder")):
            node.append(following)
        return module

    return patch.object(owner, "replace_symint_with_sym_size", replace)


def _pooling_without_guards() -> AbstractContextManager[object]:
    """PyTorch's shape inference branches on a remainder, so a pooling would fix a size's parity."""
    return patch("torch._meta_registrations.div_rtn", operator.floordiv)
