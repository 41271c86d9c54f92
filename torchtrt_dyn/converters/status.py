"""An engine's proof that it has run to its end."""

import torch

from ..dispatch.registry import converter
from ..network.builder import Builder
from ..network.tensor import Tensor
from ..operators.status import status


@converter(status, covers="a condition on a size from values, before 2.15")
def number_of_the_call(net: Builder, number: Tensor) -> Tensor:
    """Nothing waits for an assertion, so the number could be copied before one has failed."""
    for holds in net.layers.conditions_on_values[net.node.graph]:
        number = number * net.cast(net.tensor(holds, [1], torch.bool), number.dtype)
    return number
