"""TensorRT has no float64, so a stretch of a graph that computes in it gets pairs of float32s.

A stretch is converted whole or not at all. What depends on no input is left to constant folding.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from ...._compat import pytree
from ....graph.constants import computing_for_real, constants_of, value_of
from ....graph.editing import erase_unused
from ....graph.families import CASTS, MOVES, name_of
from ....graph.nodes import is_float, is_pointwise, is_wrapped_number, tensors_of, traced
from ..inlining import inline
from . import double_float as pairs
from . import formulas
from .double_float import DoubleFloat
from .formulas import FORMULAS

_MOVES = {*MOVES, "cat", "copy", "embedding", "select_scatter", "slice_scatter"}
_MOVES |= {"repeat_interleave", "tile"}
_ON_NUMBERS = {"add", "sub", "mul", "truediv", "pow", "neg", "sym_float", "sym_sqrt"}
_MATMULS, _LONGEST_PRODUCT = {"matmul", "mm", "bmm"}, 64  # Each term is kept in memory.

# As the last step, these are as exact in float32.
_WELL_CONDITIONED = {"atan", "atan2", "asinh", "erf", "expm1", "log1p", "sigmoid", "tanh"}

# At a whole number or a tie, float64's own last bit decides these.
_STEPPED = {"floor", "ceil", "trunc", "round", "floor_divide", "remainder", "fmod"}
_STEPPED |= {"lt", "le", "gt", "ge", "eq", "ne"}
_ROUNDS_NOTHING = {*_MOVES, *CASTS, *_STEPPED, "neg", "abs", "relu", "where", "clamp", "full"}
_ROUNDS_NOTHING |= {
    "minimum",
    "maximum",
    "amax",
    "amin",
    "max",
    "min",
    "scalar_tensor",
    "sym_float",
}


class _Number(NamedTuple):
    """A Python float that is computed from sizes."""

    operator: str
    operands: tuple[Any, ...]


def split_doubles(graph: Graph, is_truncating: bool) -> None:
    """With `truncate_double`, only what depends on sizes alone is kept exact."""
    if not any(map(_is_double, graph.nodes)):
        return
    for node in graph.find_nodes(
        op="call_function", target=torch.ops.aten._assert_tensor_metadata.default
    ):
        if _is_double(node.args[0]):
            graph.erase_node(node)
    constants = constants_of(graph)
    for stretch in list(_stretches(graph, constants)):
        if all(map(is_wrapped_number, filter(_is_double, stretch))):
            continue
        if not (is_truncating and _reads_values(stretch)) and _can_split(stretch, constants):
            _split(stretch)


def _is_double(node: Any) -> bool:
    return isinstance(node, Node) and any(x.dtype == torch.float64 for x in tensors_of(node))


def _stretches(graph: Graph, constants: set[Node]) -> Iterator[list[Node]]:
    """Each has float64 tensors that lead to each other, and their users."""
    left = dict.fromkeys(n for n in graph.nodes if _is_double(n) and n not in constants)
    while left:
        found, pending = set[Node](), [next(iter(left))]
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                left.pop(node, None)
                pending += [n for n in node.all_input_nodes if _is_double(n) and n not in constants]
                pending += node.users if _is_double(node) else ()
        yield sorted(found)


def _reads_values(stretch: list[Node]) -> bool:
    seen, pending = set(stretch), list(filter(_is_double, stretch))
    while pending:
        if (node := pending.pop()).op == "placeholder":
            return True
        sources = set(filter(tensors_of, node.all_input_nodes)) - seen
        seen |= sources
        pending += sources
    return False


def _name(node: Node) -> str:
    return name_of(node) or getattr(node.target, "__name__", "").lstrip("_") * is_float(node)


def _can_split(stretch: list[Node], constants: set[Node]) -> bool:
    @cache
    def roundings(x: Any) -> float:
        """0 where a pair and a float64 both hold `x` exactly, and 1 where both round it once."""
        if not isinstance(x, Node) or (x in constants and _is_double(x)):
            return _is_rounded(x)
        if not (_is_double(x) or is_float(x)):
            return 0
        most = max(map(roundings, pytree.tree_leaves(x.args)), default=0)
        if _name(x) in _ROUNDS_NOTHING:
            return most
        if most == 0 and _name(x) in ("div", "truediv"):
            return 1
        return 0 if most == 0 and _name(x) in ("add", "sub", "mul", "arange") else math.inf

    for node in stretch:
        is_whole = name_of(node) in CASTS and not tensors_of(node)[0].is_floating_point()
        if not (_has_formula(node) and all(map(_is_known_number, node.all_input_nodes))):
            return False
        roundings(node)  # In the graph's order, so that the recursion stays shallow.
        if _name(node) in _STEPPED or is_whole or node.kwargs.get("rounding_mode"):
            is_division = _name(node) in ("div", "floor_divide", "remainder", "fmod")
            operands: Any = node.args[:2]
            if sum(map(roundings, operands)) > 1 - is_division and not _wraps_an_angle(node):
                return False
    return True


def _is_rounded(x: Any) -> bool:
    if not isinstance(x, Node | float):
        return False
    with computing_for_real():
        value = torch.as_tensor(value_of(x), dtype=torch.float64)
        return bool((value.float() != value).any())


def _wraps_an_angle(node: Node) -> bool:
    return _name(node) in ("remainder", "fmod") and node.args[1] in (math.pi, math.tau)


def _has_formula(node: Node) -> bool:
    name = name_of(node)
    if len(tensors_of(node)) > 1 or (name == "round" and node.kwargs):
        return False
    if name in _MATMULS:
        a, b = (traced(x) for x in node.args)
        is_short = isinstance(a.shape[-1], int) and a.shape[-1] <= _LONGEST_PRODUCT
        return is_short and min(a.ndim, b.ndim) > 1
    if name in _WELL_CONDITIONED:
        return _is_last(node)
    if name == "arange":
        is_step_known = not any(isinstance(step, Node) for step in node.args[2:])
        return is_step_known and not any(map(is_float, node.all_input_nodes))
    return name in {*FORMULAS, *_MOVES, *CASTS, "full"} or _is_narrowing(node)


def _is_last(node: Node) -> bool:
    return all(
        _is_last(user) if _is_double(user) and name_of(user) in _MOVES else _is_narrowing(user)
        for user in node.users
        if name_of(user) != "sym_size"
    )


def _is_narrowing(node: Node) -> bool:
    """Eager too rounds a float64 operand of a narrower result first."""
    is_narrow = [x.is_floating_point() for x in tensors_of(node)] == [True] and not _is_double(node)
    return is_narrow and (is_pointwise(node) or name_of(node) in {*CASTS, *_MOVES})


def _is_known_number(node: Node) -> bool:
    if not is_float(node):
        return True
    return _name(node) in _ON_NUMBERS and all(map(_is_known_number, node.all_input_nodes))


def _split(stretch: list[Node]) -> None:
    split: dict[Node, Any] = {}

    def operand(node: Node) -> Any:
        if is_float(node):
            return _Number(_name(node), tuple(map_arg(node.args, operand)))
        return split.get(node, node)

    for node in stretch:
        sources = [x for source in (node, *node.all_input_nodes) for x in tensors_of(source)]
        args, kwargs = map_arg(node.args, operand), map_arg(node.kwargs, operand)
        result = inline(node, _formula_of(node, sources[0].device), *args, **kwargs)
        if isinstance(result, DoubleFloat):
            split[node] = result
            continue
        for user in list(node.users):
            user.args, user.kwargs = map_arg(
                (user.args, user.kwargs),
                lambda n: result if n is node else n,  # noqa: B023
            )
    for node in reversed([*(part for pair in split.values() for part in pair), *stretch]):
        erase_unused(node)


def _formula_of(node: Any, device: torch.device) -> Any:
    name = name_of(node)

    def pair(x: Any) -> Any:
        if isinstance(x, _Number):
            return computed(x.operator, *x.operands)
        if isinstance(x, float):
            x = torch.full((), x, dtype=torch.float64, device=device)
        if isinstance(x, int | torch.SymInt):
            return formulas.size(x, device)
        return pairs.of(x) if isinstance(x, Tensor) else x

    def computed(name: str, *args: Any, **kwargs: Any) -> Any:
        count, formula = FORMULAS[name]
        known = [args[1]] if name == "pow" and isinstance(args[1], int | float) else []
        return formula(*map(pair, args[:count]), *args[count:], *known, **kwargs)

    def nearest(x: Any) -> Any:
        is_double = (
            isinstance(x, DoubleFloat | _Number) or getattr(x, "dtype", None) == torch.float64
        )
        return pair(x).high if is_double else x

    def moved(x: Any) -> Any:
        if isinstance(x, list):
            return [pair(part) for part in x] if name == "cat" else x
        return pair(x) if isinstance(x, Tensor) and x.is_floating_point() else x

    def formula(*args: Any, **kwargs: Any) -> Any:
        if name in CASTS:
            return formulas.to_dtype(pair(args[0]), tensors_of(node)[0].dtype)
        if _is_narrowing(node):
            return node.target(*map(nearest, args), **kwargs).to(tensors_of(node)[0].dtype)
        if name in _WELL_CONDITIONED:
            return pairs.of(node.target(*(pair(x).high for x in args)))
        if name == "full":
            return pair(args[1]).each(lambda x: x.expand(args[0]))
        if name == "copy":
            return formulas.on_each_part(node.target, pair(args[0]), pair(args[1]))
        if name in _MOVES:
            return formulas.on_each_part(node.target, *map(moved, args), **kwargs)
        return computed(name, *args, **kwargs)

    return formula
