"""A number that is read from a tensor, and sets no size, stays a tensor. No engine waits for it."""

import operator
import struct
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from ..graph.editing import erase_unused, insert_before
from ..graph.nodes import is_float, model_frame, traced
from ..operators.checks import FAILED, failure_at
from .passes.inlining import inline

aten = torch.ops.aten

_READS = aten.item.default, aten._local_scalar_dense.default
_WITH_A_NUMBER = aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor, aten.div.Tensor
_PLAIN = "add sub mul neg lt le gt ge eq ne and_ or_ truediv floordiv mod abs".split()  # noqa: SIM905

_ON_TENSORS: dict[Any, Callable[..., Any]] = {
    **{getattr(operator, name): getattr(operator, name) for name in _PLAIN},
    torch.sym_not: operator.invert,
    torch.sym_float: lambda x: x.float(),
    torch.sym_max: torch.maximum,
    torch.sym_min: torch.minimum,
    torch.sym_ite: torch.where,
}
_NUMBERS = torch.SymInt | torch.SymFloat | torch.SymBool


def keep_numbers_in_tensors(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten._assert_async.default):
        insert_before(node, aten._assert_async.msg, *node.args, FAILED, value=None)
        graph.erase_node(node)  # PyTorch takes this overload for dead code.
    reads = [node for node in graph.nodes if node.target in _READS]
    if not reads:
        return
    sources: dict[Node, set[Node]] = {node: {node} for node in reads}  # The reads behind each.
    for node in graph.nodes:
        behind = [sources[x] for x in node.all_input_nodes if x in sources]
        if behind and node.target in _ON_TENSORS:
            sources[node] = set().union(*behind)
    device = traced(reads[0].args[0]).device

    def as_tensor(value: Any, user: Node) -> Any:
        if value in sources and value.target in _READS:
            return inline(user, _widened, value.args[0])
        if isinstance(value, Node) and value in sources:
            operands = [as_tensor(x, user) if isinstance(x, Node) else x for x in value.args]
            return inline(user, _computed, value.target, *operands)
        return inline(
            user, lambda n: torch.scalar_tensor(n, dtype=_dtype_of(n), device=device), value
        )

    checks = graph.find_nodes(op="call_function", target=aten._assert_scalar.default)
    for user in {user: None for node in sources for user in node.users if user not in sources}:
        if user.target is aten.scalar_tensor.default:
            dtype = traced(user).dtype
            user.replace_all_uses_with(
                inline(user, lambda x, to=dtype: x.to(to), as_tensor(user.args[0], user))
            )
            erase_unused(user)
        elif _takes_a_float(user) and user.args[1] in sources:
            number: Any = user.args[1]
            user.update_arg(1, as_tensor(number, user))
            erase_unused(number)
    # The engine asserts the conditions on a number that something else reads.
    needed = {
        read
        for node, behind in sources.items()
        if any(user not in sources and user not in checks for user in node.users)
        for read in behind
    }
    for check in checks:
        if (holds := check.args[0]) in sources and not sources[holds] <= needed:
            if not _holds_for_any_bool(holds, sources[holds]):
                failure = failure_at("RuntimeError", model_frame(holds))
                insert_before(
                    check, aten._assert_async.msg, as_tensor(holds, check), failure, value=None
                )
            erase_unused(check)


def _takes_a_float(node: Node) -> bool:
    """Where a tensor of float32 in its place would leave the result's dtype as it is."""
    if node.target not in _WITH_A_NUMBER or not is_float(node.args[1]):
        return False
    return bool(traced(node).dtype == torch.float32 or traced(node.args[0]).ndim)


def _widened(x: torch.Tensor) -> torch.Tensor:
    kind = torch.int64 if x.dtype != torch.bool else x.dtype
    return x.reshape(()).to(
        torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else kind
    )


def _dtype_of(number: Any) -> torch.dtype:
    if isinstance(number, bool | torch.SymBool):
        return torch.bool
    return torch.float32 if isinstance(number, float | torch.SymFloat) else torch.int64


def _computed(function: Any, *operands: Any) -> Any:
    like = next(x for x in operands if isinstance(x, torch.Tensor))
    if (
        function in (operator.lt, operator.le, operator.gt, operator.ge)
        and like.dtype == torch.float32
    ):
        function = _as_in_double(function, operands)
    elif function in (torch.sym_max, torch.sym_min):
        operands = tuple(
            x if isinstance(x, torch.Tensor) else torch.full_like(like, x) for x in operands
        )
    return _ON_TENSORS[function](*operands)


def _as_in_double(comparison: Any, operands: Any) -> Any:
    """Python compares with a float as it is. A tensor rounds it first, which may make a tie."""
    a, b = (x if type(x) is float else None for x in operands)
    exact = b if a is None else a
    if (
        exact is None
        or (rounded := struct.unpack("f", struct.pack("f", max(min(exact, 3e38), -3e38)))[0])
        == exact
    ):
        return comparison
    at_a_tie = comparison(*((rounded, exact) if a is None else (exact, rounded)))
    is_less = comparison in (operator.lt, operator.le)
    return ((operator.gt, operator.ge), (operator.lt, operator.le))[is_less][at_a_tie]


def _holds_for_any_bool(holds: Node, reads: set[Node]) -> bool:
    """Export asserts that a bool is 0 or 1."""
    expr = traced(holds).node.expr if isinstance(traced(holds), _NUMBERS) else None
    if expr is None or not expr.free_symbols:
        return bool(expr is None or expr)
    are_bools = all(traced(read.args[0]).dtype == torch.bool for read in reads)
    return are_bools and all(expr.subs(dict.fromkeys(expr.free_symbols, n)) for n in (0, 1))
