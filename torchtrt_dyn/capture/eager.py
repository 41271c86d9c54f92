"""The model in eager mode, called time after time, and what it remembers between calls."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from .._compat import pytree
from .adapters.caches import forget_saved_work, only_saves_work
from .calls import Call
from .cuda_autocast import autocasting_as_on_cuda
from .runners import running
from .snapshot import Change, Snapshot, preserving
from .state import is_alike
from .tracer import device_of

SeededCall = tuple[Call, int]


class Eager:
    def __init__(
        self,
        model: torch.nn.Module,
        snapshot: Snapshot,
        restore: Callable[[], None],
        written: Mapping[int, torch.Tensor],
    ) -> None:
        self._model, self._restore, self._written = model, restore, written
        self.snapshot, self.device = snapshot, device_of(model)
        self.state = [name for name, x in snapshot.tensors.items() if id(x) in written]
        self.history: list[SeededCall] = []  # The calls since the model was as the user gave it.
        self.has_drawn = False  # From Python's or NumPy's generator, in the last call.

    @classmethod
    @contextmanager
    def of(cls, model: torch.nn.Module, written: Mapping[int, torch.Tensor]) -> Iterator["Eager"]:
        """The model is the same afterwards. `written` are the tensors that its graph writes to."""
        with preserving(model, written.values()) as (snapshot, restore):
            yield cls(model, snapshot, restore, written)

    def __call__(self, call: Call, seed: int) -> list[Any]:
        self.history.append((call, seed))
        return self.results_of(self.forward, call, seed)

    def forward(self, call: Call) -> list[Any]:
        forget_saved_work(self._model)
        before = generator_states()
        with autocasting_as_on_cuda() if self.device.type == "cpu" else nullcontext():
            outputs = self._model(*call.args, **call.kwargs)
        self.has_drawn = generator_states() != before
        return pytree.tree_leaves(outputs)

    def results_of(self, run: Callable[[Call], list[Any]], call: Call, seed: int) -> list[Any]:
        """The outputs, and then the inputs and the state as the call has left them."""
        call = call.copied_to(self.device)
        inputs = list(filter(torch.is_tensor, call.leaves))
        with running(self.device, seed):
            outputs = run(call)
        held = Snapshot(self._model).tensors if self.state else {}
        results = [*outputs, *inputs, *map(held.get, self.state)]
        return [x.clone() if torch.is_tensor(x) else x for x in results]

    def restart(self) -> None:
        self._restore()
        self.history = []

    def replay(self, calls: Iterable[SeededCall], forgetting: Sequence[Change] = ()) -> list[Any]:
        """The results of each call, from the start. Each is followed by `forgetting`."""
        self.restart()
        results = []
        for call, seed in calls:
            results.append(self(call, seed))
            for change in forgetting:
                change.undo()
        return results

    def memories(self) -> list[Change]:
        """What the model has changed in itself, and its graph does not."""
        return [
            change
            for change in self.snapshot.changes()
            if not (change.is_pytorchs or only_saves_work(change.path) or self._is_kept(change))
        ]

    def _is_kept(self, change: Change) -> bool:
        pairs = self.snapshot.pairs(change.old, change.new)
        return all(id(old) in self._written and is_alike(old, new) for old, new in pairs)


def generator_states() -> object:
    """Those of Python and NumPy."""
    numpy: Any = np.random.get_state()
    return random.getstate(), numpy[1].tobytes(), numpy[2:]
