"""What a model puts into its caller's list, dict or cache. An exported model works on a copy."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from .._compat import pytree
from ..errors import UsageError
from .leaves import named_leaves
from .snapshot import is_same


@contextmanager
def noting_lost_items(model: torch.nn.Module, lost: list[str]) -> Iterator[None]:
    """Around an export. `lost` gains the name of each item that the caller would not get."""
    given: list[dict[str, Any]] = []

    def begin(_: object, args: Any, kwargs: Any) -> None:
        given.append(dict(named_leaves(model, args, kwargs)))

    def end(_: object, args: Any, kwargs: Any, results: Any) -> None:
        before = given.pop()
        if given:  # The model has called itself.
            return
        returned = _in_returned_containers((args, kwargs), results)
        for name, x in named_leaves(model, args, kwargs):
            is_new = not is_same(before[name], x) if name in before else torch.is_tensor(x)
            if is_new and id(x) not in returned:
                lost.append(name)

    with (
        model.register_forward_pre_hook(begin, with_kwargs=True),
        model.register_forward_hook(end, with_kwargs=True, prepend=True),
    ):
        yield


def _in_returned_containers(inputs: Any, results: Any) -> set[int]:
    """The identity of each leaf of those containers among the inputs that are results too."""
    parts: dict[int, Any] = {}

    def visit(part: Any) -> bool:
        parts[id(part)] = part
        return False

    pytree.tree_leaves(results, visit)
    cut = pytree.tree_leaves(inputs, lambda part: id(part) in parts)
    return {id(x) for part in cut for x in pytree.tree_leaves(part) if x is not part}


def refuse_lost_items(lost: Sequence[str]) -> None:
    if lost:
        raise UsageError(
            f"An engine cannot keep the model's assignment to its input {lost[0]}.\n"
            "Return the list, dict or cache that holds it, or write into the tensor with copy_. "
            "If the caller does not need the new item, let forward work on a copy of the container."
        )
