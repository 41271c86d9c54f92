"""TensorRT has no complex numbers, so each complex tensor becomes two real ones."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from ...dispatch.registry import REWRITTEN
from ...dispatch.support import IS_COMPLEX, OBSTACLE
from ...graph.editing import erase_unused
from ...graph.nodes import is_dynamic, tensors_of, traced
from .complex_formulas import FORMULAS, Parts
from .inlining import inline

aten = torch.ops.aten

_TRANSFORMS: dict[Any, str] = {
    aten._fft_c2c.default: "fft, ifft and their 2-D forms",
    aten._fft_r2c.default: "rfft, rfft2, stft",
    aten._fft_c2r.default: "irfft, irfft2, istft",
}
REWRITTEN.update(_TRANSFORMS)


def split_complex_tensors(graph: Graph) -> None:
    parts: dict[Node, Parts] = {}
    replaced = []

    def taken_apart(node: Node) -> Any:
        if _is_complex(node) and node not in parts:
            after = node.next if node.op != "placeholder" else _first_operator(graph)
            parts[node] = inline(after, lambda x: Parts(*torch.view_as_real(x).unbind(-1)), node)
        return parts.get(node, node)

    for node in list(graph.nodes):
        if not any(map(_is_complex, (node, *node.all_input_nodes))):
            continue
        if _has_formula(node):
            args, kwargs = (map_arg(x, taken_apart) for x in (node.args, node.kwargs))
            result = inline(node, FORMULAS[node.target], *args, **kwargs)
            if isinstance(result, Parts):
                parts[node] = result
            else:
                for user in list(node.users):
                    user.args, user.kwargs = map_arg(
                        (user.args, user.kwargs),
                        lambda n: result if n is node else n,  # noqa: B023
                    )
            replaced.append(node)
            continue
        node.meta.setdefault(OBSTACLE, IS_COMPLEX)  # Stock refuses it before the pack is asked.
        for source in [source for source in node.all_input_nodes if source in replaced]:
            node.replace_input_with(source, inline(node, _joined, parts[source]))
    for node in reversed(replaced):
        erase_unused(node)
    for node in reversed([part for pair in parts.values() for part in pair]):
        erase_unused(node)


def is_complex_only_at_the_edges(graph: Graph) -> bool:
    """Stock's own pass then moves those views out of the engine. It would fix dynamic sizes."""
    return not is_dynamic(list(graph.nodes)) and all(
        all(user.target is aten.view_as_real.default for user in node.users)
        if node.op != "call_function"
        else node.target is aten.view_as_complex.default
        and all(user.op == "output" for user in node.users)
        for node in graph.nodes
        if _is_complex(node) and node.op != "output"
    )


def _joined(x: Parts) -> torch.Tensor:
    return torch.view_as_complex(torch.stack(list(x), -1))


def _first_operator(graph: Graph) -> Node:
    return next(node for node in graph.nodes if node.op != "placeholder")  # type: ignore[no-any-return]


def _is_complex(node: Node) -> bool:
    return isinstance(x := traced(node), torch.Tensor) and x.is_complex()


def _has_formula(node: Node) -> bool:
    tensors = [x for source in (node, *node.all_input_nodes) for x in tensors_of(source)]
    is_single = all(x.dtype == torch.complex64 for x in tensors if x.is_complex())
    is_half = any(x.dtype == torch.complex32 for x in tensors)
    return node.target in FORMULAS and (is_single if node.target in _TRANSFORMS else not is_half)
