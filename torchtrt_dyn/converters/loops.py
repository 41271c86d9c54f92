"""PyTorch's own loops: `scan` and `while_loop`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ..dispatch.registry import converter
from ..dispatch.subgraphs import Subgraph
from ..network import loops
from ..network.builder import Builder
from ..network.tensor import Tensor
from ..operators.loops import SCAN, WHILE_LOOP
from ..shapes.dim import Dim, Size, bounds, equal, less
from ..shapes.intervals import INT64


@converter(SCAN, covers="scan")
def scan(
    net: Builder,
    body: Subgraph,
    initial: Sequence[Tensor],
    tables: Sequence[Tensor],
    others: Sequence[Any],
) -> list[Tensor]:
    n, count = tables[0].shape[0], len(tables)
    net.require(less(0, n), "the scanned axis must not be empty")
    for x in tables[1:]:
        net.require(equal(x.shape[0], n), "the scanned tensors must have one length")

    def step(*given: Tensor) -> tuple[loops.State, loops.State]:
        results = body(*given[count:], *given[:count], *others)
        return results[len(initial) :], _like(net, results[: len(initial)], initial)

    # A loop that runs forwards the builder unrolls, which at a batch of 1 it may never finish.
    backwards = [net.along(x, 0, n - 1, n, -1) for x in tables]
    stacks, final = loops.scan(net, backwards, step, *initial, from_last=True)
    return [*final, *(_measured_outside(net, x) for x in stacks)]


@converter(WHILE_LOOP, covers="while_loop")
def while_loop(
    net: Builder,
    condition: Subgraph,
    body: Subgraph,
    initial: Sequence[Tensor | Size],
    others: Sequence[Any],
) -> list[Tensor | Size]:
    def as_carried(state: Sequence[Tensor]) -> list[Tensor | Size]:
        return [
            x if isinstance(first, Tensor) else net.sizes.value(x.itensor, net.node.name, INT64)
            for x, first in zip(state, initial, strict=True)
        ]

    def holds(*state: Tensor) -> Tensor:
        (answer,) = condition(*as_carried(state), *others)
        return net.reshape(net.cast(_tensor(net, answer), torch.bool), ())

    def step(*state: Tensor) -> list[Tensor]:
        return _like(net, [_tensor(net, x) for x in body(*as_carried(state), *others)], state)

    final = loops.repeat_while(net, holds, step, *(_tensor(net, x) for x in initial))
    return [
        x if isinstance(first, Tensor) else net.sizes.value(x.itensor, net.node.name, INT64, True)
        for x, first in zip(final, initial, strict=True)
    ]


def _tensor(net: Builder, x: Tensor | Size) -> Tensor:
    return x if isinstance(x, Tensor) else net.scalar(x, torch.int64)


def _like(net: Builder, following: Sequence[Tensor], state: Sequence[Tensor]) -> list[Tensor]:
    """TensorRT must see that the state keeps its shape."""
    return [net.reshape(new, old.shape) for new, old in zip(following, state, strict=True)]


def _measured_outside(net: Builder, x: Tensor) -> Tensor:
    """A size that was read from a tensor inside a loop cannot be used after it."""
    shape = [
        net.sizes.axis(x.itensor, axis, f"{net.node.name}.shape[{axis}]", bounds(n))
        if axis and isinstance(n, Dim)
        else n
        for axis, n in enumerate(x.shape)
    ]
    return replace(x, shape=tuple(shape))
