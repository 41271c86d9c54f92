"""PyTorch promises no order among equal scores. So the reference takes them as an engine does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..capture.comparison import Verdict, compare
from ..intercepting import Args, Func, Intercepting, Kwargs

_NAMES = {"input", "k", "dim", "largest", "sorted"}


class TakingTiesInOrder(Intercepting):
    """A top-k takes one of `choices`, if the scores there are within `allowed` of the best."""

    def __init__(self, choices: Sequence[Tensor] = (), allowed: float = 0) -> None:
        super().__init__()
        self._choices, self._allowed = choices, allowed

    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        is_top_k = func in (torch.topk, Tensor.topk, torch.ops.aten.topk.default)
        return (self._top_k if is_top_k and kwargs.keys() <= _NAMES else func)(*args, **kwargs)

    def _top_k(
        self, input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
    ) -> Any:
        found = torch.topk(input, k, dim, largest, sorted)
        if not input.ndim:
            return found
        ordered = input.sort(dim=dim, descending=largest, stable=True)
        best, positions = (x.narrow(dim, 0, k).clone() for x in ordered)
        fitting = [x for x in self._choices if self._is_as_good(x, input, dim, best)]
        positions = max(fitting, key=lambda x: int((x == positions).sum()), default=positions)
        return type(found)((input.gather(dim, positions), positions))

    def _is_as_good(self, choice: Tensor, scores: Tensor, dim: int, best: Tensor) -> bool:
        if choice.shape != best.shape or ((choice < 0) | (choice >= scores.shape[dim])).any():
            return False
        is_distinct = bool(choice.sort(dim).values.diff(dim=dim).all())
        outcome = compare(scores.gather(dim, choice), best, self._allowed)
        return is_distinct and outcome.verdict is Verdict.AGREES
