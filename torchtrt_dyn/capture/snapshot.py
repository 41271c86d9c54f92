"""Everything that a model can reach from its attributes, as it was at one moment."""

import copy
import random
import re
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import ismemberdescriptor
from itertools import count
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from .._compat import outside_the_trace
from ..graph import frames

_PYTORCHS_OWN = {*vars(torch.nn.Module()), "_flat_weights", "_flat_weight_refs"} - {"training"}
# A model may install hooks in its first call, and note in an attribute that it has.
_REGISTERED = "_parameters", "_buffers", "_forward_hooks", "_forward_pre_hooks"
_CONTAINERS: tuple[Any, ...] = OrderedDict, dict, list, deque, set
_LONGEST = 10_000  # A longer list is a vocabulary or a data set, and is not looked into.
_PLAIN = int, float, bool, str, bytes, torch.device, torch.dtype
ABSENT: Any = object()


def _state_of(generator: torch.Generator) -> Any:
    with outside_the_trace():
        return generator.get_state().numpy()


def _set_state(generator: torch.Generator, state: Any) -> None:
    with outside_the_trace():
        generator.set_state(torch.from_numpy(state))


# How to read and to write the whole content of what has no items.
_OPAQUE: dict[type, tuple[Callable[[Any], Any], Callable[[Any, Any], object]]] = {
    np.ndarray: (np.copy, np.copyto),
    bytearray: (bytes, lambda x, content: x.__init__(content)),
    random.Random: (random.Random.getstate, random.Random.setstate),
    np.random.RandomState: (lambda x: x.get_state(), lambda x, state: x.set_state(state)),
    np.random.Generator: (
        lambda x: copy.deepcopy(x.bit_generator.state),
        lambda x, state: setattr(x.bit_generator, "state", state),
    ),
    torch.Generator: (_state_of, _set_state),
}


class _Slots(MutableMapping[str, Any]):
    """The attributes of an object that has no dict for them."""

    def __init__(self, owner: object, names: list[str]) -> None:
        self._owner, self._names = owner, names

    def __getitem__(self, name: str) -> Any:
        if not hasattr(self._owner, name):
            raise KeyError(name)
        return getattr(self._owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        object.__setattr__(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        object.__delattr__(self._owner, name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._names if hasattr(self._owner, name))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _slots_of(kind: type) -> list[str]:
    own = (base for base in kind.__mro__ if "__slots__" in vars(base))
    return [name for base in own for name, x in vars(base).items() if ismemberdescriptor(x)]


@dataclass(eq=False)
class Holder:
    """A container, an object's attributes, an array or a generator, and what it held."""

    value: Any
    path: str  # Of the object, or of the attribute that it lies in, as in `decoder.cache`.
    has_attributes: bool = False
    is_registered: bool = False  # It has a module's parameters, buffers or hooks.

    def __post_init__(self) -> None:
        self.opaque = next((x for kind, x in _OPAQUE.items() if isinstance(self.value, kind)), None)
        self.items = self.now()

    def now(self) -> dict[Any, Any]:
        return {None: self.opaque[0](self.value)} if self.opaque else _items(self.value)

    def path_of(self, key: object) -> str:
        return f"{self.path}.{key}".lstrip(".") if self.has_attributes else self.path

    def changes(self) -> Iterator["Change"]:
        now = self.now()
        for key in self.items | now:
            old, new = self.items.get(key, ABSENT), now.get(key, ABSENT)
            if not (is_same(old, new) or (self.opaque and _has_equal_content(old, new))):
                yield Change(self, key, old, new)

    def restore(self) -> None:
        if self.opaque:
            self.opaque[1](self.value, self.items[None])
            return
        # A subclass may forbid these, or do more in them.
        kind: Any = next(kind for kind in (*_CONTAINERS, _Slots) if isinstance(self.value, kind))
        kind.clear(self.value)
        for key, item in self.items.items():
            if issubclass(kind, MutableMapping):
                kind.__setitem__(self.value, key, item)
            else:
                (kind.add if kind is set else kind.append)(self.value, item)


class Change(NamedTuple):
    holder: Holder
    key: Any
    old: Any
    new: Any

    @property
    def path(self) -> str:
        return self.holder.path_of(self.key)

    def numbers(self) -> list[bytes]:
        """Those in the new value or, unless that is an attribute's, in its whole container."""
        pending = [self.new if self.holder.has_attributes else self.holder.now()]
        found, seen = [], set()
        while pending:
            if isinstance(x := pending.pop(), int | float | bytes | np.ndarray | np.generic):
                found.append(np.asarray(x).tobytes())
            elif issubclass(type(x), (*_CONTAINERS, tuple)) and id(x) not in seen:
                seen.add(id(x))
                pending += _items(x).values()
        return found

    def undo(self) -> None:
        if not self.holder.has_attributes:
            self.holder.restore()
        elif self.old is ABSENT:
            self.holder.value.pop(self.key, None)
        else:
            self.holder.value[self.key] = self.old

    @property
    def is_pytorchs(self) -> bool:
        is_hook = self.holder.is_registered and not isinstance(self.key, str)
        return is_hook or (self.holder.has_attributes and self.key in _PYTORCHS_OWN)


class Snapshot:
    def __init__(self, model: torch.nn.Module, inputs: Any = ()) -> None:
        self.holders: dict[int, Holder] = {}
        self.tensors: dict[str, torch.Tensor] = {}  # Each under a name that is an identifier.
        self._pending = deque[tuple[str, Any]](model.named_modules())
        self._visit(inputs, "the inputs", None)
        slots: dict[int, _Slots] = {}
        while self._pending:
            path, owner = self._pending.popleft()
            for kind in _REGISTERED if isinstance(owner, torch.nn.Module) else ():
                self._visit_attributes(vars(owner).get(kind), path, is_registered=True)
            self._visit_attributes(getattr(owner, "__dict__", None), path, is_registered=False)
            if id(owner) not in slots and (names := _slots_of(type(owner))):
                slots[id(owner)] = _Slots(owner, names)
                self._visit_attributes(slots[id(owner)], path, is_registered=False)

    def _visit_attributes(self, names: Any, path: str, is_registered: bool) -> None:
        if isinstance(names, dict | _Slots) and id(names) not in self.holders:
            holder = self.holders[id(names)] = Holder(names, path, True, is_registered)
            for key, value in holder.items.items():
                if key not in _PYTORCHS_OWN:
                    self._visit(value, holder.path_of(key), None)

    def _visit(self, value: Any, path: str, numbers: Iterator[int] | None) -> None:
        """`numbers` count the leaves of an attribute that is a container."""
        if issubclass(type(value), (*_CONTAINERS, *_OPAQUE)):
            if id(value) in self.holders:
                return
            self.holders[id(value)] = Holder(value, path)
        if issubclass(type(value), (*_CONTAINERS, tuple)) and len(value) <= _LONGEST:
            numbers = numbers or count()
            for item in _items(value).values():
                self._visit(item, path, numbers)
            return
        path += f".{next(numbers)}" if numbers else ""
        if isinstance(value, torch.Tensor):
            self.tensors[re.sub(r"\W", "_", path)] = value
        elif not isinstance(value, _PLAIN) and is_the_models(value):
            self._pending.append((path, value))

    def changes(self) -> list[Change]:
        return [change for holder in self.holders.values() for change in holder.changes()]

    def pairs(self, old: Any, new: Any) -> Iterator[tuple[Any, Any]]:
        """The leaves that differ, where a container was replaced by one of its form."""
        if type(old) is type(new) and isinstance(old, dict | list | deque | tuple):
            before = self.holders[id(old)].items if id(old) in self.holders else _items(old)
            if old is not new and before.keys() == (after := _items(new)).keys():
                for key in before:
                    yield from self.pairs(before[key], after[key])
                return
        if not is_same(old, new):
            yield old, new

    def restore(self) -> None:
        """In place, so what was shared is shared again. The values of tensors stay as they are."""
        for holder in self.holders.values():
            if any(holder.changes()):
                holder.restore()


@contextmanager
def preserving(
    model: torch.nn.Module, written: Iterable[torch.Tensor] = ()
) -> Iterator[tuple[Snapshot, Callable[[], None]]]:
    """The model comes out as it went in, and the function that is given puts it back at any time.

    Of its parameters, only the values of those that are `written` are kept.
    """
    snapshot = Snapshot(model)
    others = (x for x in snapshot.tensors.values() if not isinstance(x, torch.nn.Parameter))
    kept = {id(x): x for x in (*others, *written) if has_memory(x)}.values()
    backups = [(x, x.detach(), x.detach().clone()) for x in kept]

    def restore() -> None:
        snapshot.restore()
        for x, memory, backup in backups:
            if not x.is_set_to(memory):  # After `x.data = y`.
                x.data = memory
            if not _bits(memory).equal(_bits(backup)):
                with torch.inference_mode(memory.is_inference()):
                    memory.copy_(backup)

    try:
        yield snapshot, restore
    finally:
        restore()


@contextmanager
def preserving_generators(device: torch.device) -> Iterator[None]:
    """PyTorch's, Python's and NumPy's."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in _PLAIN and a == b)


def has_memory(x: Any) -> bool:
    is_plain = type(x) in (torch.Tensor, torch.nn.Parameter) and x.layout == torch.strided
    return is_plain and not (x.is_meta or x.is_quantized) and bool(x.numel())


def _bits(x: torch.Tensor) -> torch.Tensor:
    """NaN is not equal to itself."""
    return x.resolve_conj().contiguous().view(-1).view(torch.uint8)


def _items(container: Any) -> dict[Any, Any]:
    if isinstance(container, dict | _Slots):
        return dict(container.items())
    return {x: x for x in container} if isinstance(container, set) else dict(enumerate(container))


def _has_equal_content(a: Any, b: Any) -> bool:
    try:
        np.testing.assert_equal(a, b)
    except AssertionError:
        return False
    return True


def is_the_models(value: object) -> bool:
    if isinstance(value, torch.nn.Module | SimpleNamespace):
        return True
    has_attributes = isinstance(getattr(value, "__dict__", None), dict) or _slots_of(type(value))
    if isinstance(value, type) or not has_attributes:
        return False
    module = sys.modules.get(type(value).__module__)
    is_built_in = type(value).__module__ in sys.builtin_module_names
    return not is_built_in and frames.is_the_models(getattr(module, "__file__", None) or "")
