"""Inverses, determinants and linear systems. A singular matrix gives NaN or infinity."""

from collections.abc import Callable

import torch
from torch.fx import Node

from ..dispatch.registry import converter
from ..graph.nodes import traced
from ..network.builder import Builder
from ..network.loops import repeat
from ..network.ordering import top_k
from ..network.tensor import Reduce, Tensor, Unary
from ..operators.loops import MOST_UNROLLED
from ..shapes.dim import bounds
from .promotion import computes_plainly

aten = torch.ops.aten


def _gives_only(*results: int) -> Callable[[Node], bool]:
    """The factors that PyTorch keeps for gradients are not computed."""
    return lambda node: computes_plainly(node) and all(u.args[1] in results for u in node.users)


def _identity(net: Builder, a: Tensor) -> Tensor:
    is_diagonal = net.equal(net.positions(a, -1), net.positions(a, -2))
    return net.broadcast(net.cast(is_diagonal, a.dtype), a.shape)


def _eliminated(net: Builder, a: Tensor, *right: Tensor) -> tuple[Tensor, Tensor]:
    """Gauss-Jordan with row pivoting: the solution, and pivots whose product is the determinant."""
    n, system = a.shape[-1], net.concat([a, *right], -1)
    here = net.positions(system, -2)

    def step(k: Tensor, system: Tensor, pivots: Tensor) -> list[Tensor]:
        k = net.reshape(k, [1])
        is_own = net.equal(here, k)
        sizes = net.where(here < k, -1, abs(net.gather(system, -1, k)))
        best = top_k(net, net.reshape(sizes, sizes.shape[:-1]), -1, 1, largest=True)[1]
        best = net.unsqueeze(best, -1)
        own = net.gather(system, -2, k)
        row = net.gather_elements(system, -2, net.broadcast(best, own.shape))
        system, pivot = net.where(net.equal(here, best), own, system), net.gather(row, -1, k)
        # After a pivot of 0 the determinant is 0, whatever the rest is.
        row = row / (pivot if right else net.where(net.equal(pivot, 0), 1, pivot))
        system = net.where(is_own, row, system - net.gather(system, -1, k) * row)
        return [system, net.where(is_own, net.where(net.equal(best, k), pivot, -pivot), pivots)]

    state = [system, net.full((*a.shape[:-1], 1), 1, a.dtype)]
    if isinstance(n, int) and n <= MOST_UNROLLED:
        for k in range(n):
            state = step(net.scalar(k, torch.int32), *state)
    else:
        state = repeat(net, n, step, *state)
    return net.along(state[0], -1, n, system.shape[-1] - n), net.reshape(state[1], a.shape[:-1])


@converter(aten.linalg_inv_ex.default, when=_gives_only(0), covers="linalg.inv, inverse")
def inverse(net: Builder, a: Tensor, check_errors: bool = False) -> list[Tensor]:
    return [_eliminated(net, a, _identity(net, a))[0]]


@converter(aten._linalg_solve_ex.default, when=_gives_only(0), covers="linalg.solve")
def solve(
    net: Builder, a: Tensor, b: Tensor, left: bool = True, check_errors: bool = False
) -> list[Tensor]:
    is_vector = b.rank < a.rank and traced(net.node)[0].ndim < a.rank
    b = net.unsqueeze(b, -1) if is_vector else b
    a, b = (x if left else net.move_axis(x, -1, -2) for x in (a, b))
    stack = (net.full(a.shape[:-2], 0, a.dtype) + net.full(b.shape[:-2], 0, a.dtype)).shape
    x, _ = _eliminated(net, *(net.broadcast(t, (*stack, *t.shape[-2:])) for t in (a, b)))
    x = x if left else net.move_axis(x, -1, -2)
    return [net.reshape(x, x.shape[:-1]) if is_vector else x]


@converter(aten._linalg_det.default, when=_gives_only(0), covers="det")
def determinant(net: Builder, a: Tensor) -> list[Tensor]:
    return [net.reduce(Reduce.PROD, _eliminated(net, a)[1], -1)]


@converter(aten._linalg_slogdet.default, when=_gives_only(0, 1), covers="slogdet, logdet")
def log_determinant(net: Builder, a: Tensor) -> list[Tensor]:
    _, pivots = _eliminated(net, a)
    sign = net.reduce(Reduce.PROD, net.unary(Unary.SIGN, pivots), -1)
    return [sign, net.reduce(Reduce.SUM, net.unary(Unary.LOG, abs(pivots)), -1)]


@converter(
    aten.linalg_solve_triangular.default, when=computes_plainly, covers="linalg.solve_triangular"
)
def solve_triangular(
    net: Builder, a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The inverses of two blocks on the diagonal give that of the block which holds both."""
    rows, columns = net.positions(a, -2), net.positions(a, -1)
    is_diagonal = net.equal(rows, columns)
    inverse = _identity(net, a) if unitriangular else net.where(is_diagonal, 1 / a, 0)
    first, second = (rows, columns) if upper else (columns, rows)
    for size in (2**step for step in range(max(bounds(a.shape[-1]).upper - 1, 0).bit_length())):
        joins = net.equal(first // size + 1, second // size) & (second // size % 2 > 0)
        inverse = inverse - net.matmul(inverse, net.matmul(net.where(joins, a, 0), inverse))
    return net.matmul(inverse, b) if left else net.matmul(b, inverse)
