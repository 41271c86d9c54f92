"""Making export see every write to a model's state. By itself it sees only those to buffers.

A plain tensor that the model writes to becomes a buffer for the next trace, and a view of state is
taken from that state inside the trace. An assignment becomes a copy at the end.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .._compat import BUFFER_HOOKS, FakeTensor, export_trace, pytree
from ..errors import UsageError
from ..graph import frames
from ..graph.nodes import expression_of
from ..intercepting import Args, Func, Intercepting, Kwargs
from .snapshot import Snapshot, has_memory, preserving

frames.SYMBOLIC_NUMBERS.add(__file__)

# The end of the name under which a plain tensor is a buffer. It must not hide the attribute.
LIFTED = "_as_buffer"

_CONVERSIONS = {"to", "type", "type_as", "float", "cpu", "cuda", "contiguous", "detach", "clone"}
_ABOUT_SHAPES = {"__get__", "size", "dim", "numel", "stride", "is_contiguous", "untyped_storage"}
_ABOUT_SHAPES |= {"is_inference", "storage_offset"}


class State:
    """The tensors that one model writes to. It learns them from its traces."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self.written: dict[int, torch.Tensor] = {}  # The model's real tensors, by identity.
        self.lessons = 0  # How many of them the trace that found them has missed.

    @contextmanager
    def traced(self) -> Iterator[None]:
        """Around an export. The model comes out of it as it went in."""
        model = self._model
        with preserving(model) as (real, _):
            trace = _Trace(self, model, real)
            unsaved = model._non_persistent_buffers_set | trace.lifted.keys()
            # A tensor from inference mode counts no writes, so its values tell.
            before = [x.clone() if x.is_inference() else x._version for x in trace.loose]
            try:
                with (
                    patch.dict(model._buffers, trace.lifted),
                    patch.object(model, "_non_persistent_buffers_set", unsaved),
                    model.register_forward_pre_hook(trace.begin, prepend=True),
                    model.register_forward_hook(trace.end),
                    trace.watcher,
                    # Export would copy each container, to undo what `preserving` undoes in place.
                    patch.object(export_trace, "_detect_attribute_assignment", nullcontext),
                ):
                    yield
            finally:
                for x, old in zip(trace.loose, before, strict=True):
                    if not (x.equal(old) if torch.is_tensor(old) else x._version == old):
                        self.learn(x, was_missed=True)

    def learn(self, x: torch.Tensor, was_missed: bool) -> None:
        self.lessons += was_missed and id(x) not in self.written
        self.written[id(x)] = x


class _Trace:
    def __init__(self, state: State, model: torch.nn.Module, real: Snapshot) -> None:
        self._state, self._model, self._real = state, model, real
        named = {name: x for name, x in real.tensors.items() if has_memory(x)}
        holders = (holder for holder in real.holders.values() if holder.is_registered)
        self._registered = {id(x): (h.value, key) for h in holders for key, x in h.items.items()}
        self._sharing: dict[int, dict[int, torch.Tensor]] = defaultdict(dict)
        for x in named.values():
            self._sharing[_memory(x)][id(x)] = x
        # For each piece of memory that is written, the one tensor that stands for all of it.
        self._bases = {_memory(x): self._base(x) for x in state.written.values()}
        names = {id(x): name for name, x in reversed(named.items())}
        self.lifted = {
            names.get(id(base), f"{names[next(iter(self._sharing[memory]))]}_base") + LIFTED: base
            for memory, base in self._bases.items()
            if id(base) not in self._registered
        }
        self.loose = [
            x
            for memory, group in self._sharing.items()
            for x in group.values()
            if id(x) not in self._registered and memory not in self._bases
        ]
        self.watcher = _Watcher({id(x) for x in self.loose})
        self._depth = 0  # The model may call itself.

    def _base(self, x: torch.Tensor) -> torch.Tensor:
        group = list(self._sharing[_memory(x)].values())
        bases = [y._base for y in group if y._base is not None]
        wholes = [y for y in (*group, *bases) if _fills_its_memory(y, x)]
        if not group[1:]:
            return x
        if not wholes or any(y.dtype != x.dtype for y in group):
            raise UsageError(
                "The model writes to memory that it also holds in another dtype or order."
            )
        return wholes[0]

    def begin(self, *_: object) -> None:
        """By now export has put fakes in the place of parameters and buffers."""
        self._depth += 1
        if self._depth > 1:
            return
        BUFFER_HOOKS.clear()  # Export's own copy of an assigned buffer comes after its outputs.
        fakes = {real: names.get(key) for real, (names, key) in self._registered.items()}
        fakes |= {id(x): self._model._buffers[name] for name, x in self.lifted.items()}
        self._tensors: list[tuple[torch.Tensor, torch.Tensor, int]] = []

        def traced_for(x: Any) -> Any:
            if (base := self._bases.get(_memory(x), x)) is x:
                fake = fakes.get(id(x), x)
            elif x.is_contiguous():
                flat = fakes[id(base)].view(-1)
                fake = flat[x.storage_offset() : x.storage_offset() + x.numel()].view(x.shape)
            else:
                fake = fakes[id(base)].view(-1).as_strided(x.shape, x.stride(), x.storage_offset())
            self._tensors.append((fake, x, _version(fake)))
            return fake

        self._before = Snapshot(self._model)
        for holder in self._real.holders.values():
            for key, value in holder.items.items() if not holder.opaque else ():
                new = _with_tensors(value, traced_for)
                if new is not value and not isinstance(holder.value, set):
                    holder.value[key] = new
        self._start = Snapshot(self._model)

    def end(self, _: object, __: object, results: Any) -> Any:
        self._depth -= 1
        if self._depth:
            return results
        real_of = {id(x): original for x, original, _ in self._tensors}
        copies = {}
        for old, new in self._assigned(results):
            if isinstance(old, FakeTensor):
                copies[id(old)] = old, new.clone()
            if id(old) in real_of:
                self._state.learn(real_of[id(old)], was_missed=not isinstance(old, FakeTensor))
        if copies:  # An output may be what is about to be overwritten.
            for x in pytree.tree_leaves(results):
                if isinstance(x, torch.Tensor) and id(x if x._base is None else x._base) in copies:
                    results = pytree.tree_map_only(torch.Tensor, torch.clone, results)
                    break
        for old, new in copies.values():
            old.detach().copy_(new.detach())
        for x, original, version in self._tensors:
            if isinstance(x, FakeTensor) and _version(x) != version:
                is_shared = len(self._sharing[_memory(original)]) > 1
                self._state.learn(original, is_shared and _memory(original) not in self._bases)
        self._before.restore()
        return results

    def _assigned(self, results: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Each tensor that is state, with its next value. One that nothing reads is only a note."""
        pairs = [p for c in self._start.changes() for p in self._start.pairs(c.old, c.new)]
        passed_on = map(id, [*pytree.tree_leaves(results), *(new for _, new in pairs)])
        unread = self.watcher.unread.difference(passed_on)
        return [
            (old, new)
            for old, new in pairs
            if is_alike(old, new)
            and id(old) not in unread
            and old is not self.watcher.original(new)
        ]


class _Watcher(Intercepting):
    """It notes which plain tensors are read, and takes `x.data` for `x`."""

    def __init__(self, unread: set[int]) -> None:
        super().__init__()
        self.unread, self._originals = unread, WeakIdKeyDictionary()

    def original(self, x: Any) -> Any:
        """What `x` is a plain conversion of, as in `self.mean = self.mean.type_as(x)`."""
        source, version = self._originals.get(x, (x, 0)) if torch.is_tensor(x) else (x, 0)
        return source if source is x or _version(x) + _version(source) == version else x

    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__") and getattr(func.__self__, "__name__", "") == "data":  # type: ignore[attr-defined]
            self.unread.discard(id(args[0]))
            return args[0].detach() if name == "__get__" else _assign(*args)
        result = func(*args, **kwargs)
        if self.unread and (isinstance(result, torch.Tensor) or name not in _ABOUT_SHAPES):
            self.unread.difference_update(map(id, pytree.tree_leaves((args, kwargs))))
        if name in _CONVERSIONS and args and is_alike(args[0], result) and result is not args[0]:
            source = self.original(args[0])
            self._originals[result] = source, _version(result) + _version(source)
        return result


def _with_tensors(value: Any, replace: Callable[[torch.Tensor], Any]) -> Any:
    """A tuple is made anew. Any other container is a holder of its own."""
    if not isinstance(value, tuple):
        return replace(value) if has_memory(value) else value
    items = [_with_tensors(item, replace) for item in value]
    is_kept = all(new is old for new, old in zip(items, value, strict=True))
    return value if is_kept else tuple.__new__(type(value), items)


def _assign(x: torch.Tensor, value: torch.Tensor) -> None:
    if not is_alike(x, value):
        line = frames.location(frames.model_frame(frames.inside_export(frames.current())))
        raise UsageError(f"An engine cannot give a tensor another shape or dtype, as at {line}")
    x.detach().copy_(value.detach())


def is_alike(old: Any, new: Any) -> bool:
    if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
        return False
    shapes = (list(map(expression_of, x.shape)) for x in (old, new))
    return old.dtype == new.dtype and next(shapes) == next(shapes)


def _memory(x: torch.Tensor) -> int:
    return x.untyped_storage().data_ptr()


def _fills_its_memory(whole: torch.Tensor, part: torch.Tensor) -> bool:
    size = part.untyped_storage().nbytes()
    return whole.is_contiguous() and whole.numel() * whole.itemsize == size


def _version(x: torch.Tensor) -> int:
    return 0 if x.is_inference() else x._version
