"""Following both sides of each branch on a value, and joining them as early as they allow."""

import ast
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial, wraps
from traceback import FrameSummary
from typing import Any, NoReturn
from unittest.mock import patch

import torch
from torch import Tensor

from ..._compat import GuardOnDataDependentSymNode
from ...errors import BranchError
from ...graph import frames
from ...graph.nodes import memory_of, tensors_among
from ...operators.checks import failure_at
from ..snapshot import ABSENT, Holder
from . import variables
from .replay import RETURN, Answer, End, Exit, Meeting, Path, Replay
from .sides import Side

_MOST_APART = 32  # Paths that have not met again, and trips of a `while`.
_MOST_NESTED, _MOST_INNER = 128, 256  # Branches on a side of another: in a row, and in all.


class _Aliased(BaseException):
    """The model writes to a tensor that was chosen between two, and one of those is still held."""


class Branches:
    """It learns from its traces whether one model has any, and where their sides may not meet."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model, self._is_needed = model, False
        self._barred: set[object] = set()

    @property
    def lessons(self) -> int:
        return self._is_needed + len(self._barred)

    @contextmanager
    def followed(self) -> Iterator[None]:
        stock = self._model.forward

        @wraps(stock)
        def forward(*args: Any, **kwargs: Any) -> Any:
            with patch.object(self._model, "forward", stock):  # The model may call itself.
                replay = Replay(self._model, partial(stock, *args, **kwargs), (args, kwargs))
                return _Following(replay, self._barred, (args, kwargs)).outputs()

        try:
            with (
                patch.object(self._model, "forward", forward) if self._is_needed else nullcontext()
            ):
                yield
        except _Aliased as aliased:
            self._barred.add(aliased.args[0])
            raise RuntimeError("The sides have met too early.") from None
        except Exception as error:
            is_asked = isinstance(error, GuardOnDataDependentSymNode)
            self._is_needed |= is_asked or "DataDependent" in type(error).__name__
            raise


class _Following:
    def __init__(self, replay: Replay, barred: Collection[object], inputs: Any) -> None:
        self._replay, self._barred, replay.on_write = replay, barred, self._on_write
        self._given = {*map(memory_of, [*tensors_among(inputs), *replay.start.tensors.values()])}
        self._aliased: dict[int, tuple[object, Tensor]] = {}  # With the place where they met.
        self._open: list[End] = []  # The questions whose sides are being followed.
        self._line: FrameSummary | None = None
        self._obstacle, self._inner = "", 0

    def outputs(self) -> Any:
        if len(ends := self._follow([Path()], ())) != 1:
            self._refuse(self._obstacle or "both raise", _SAME_KINDS)
        return self._replay.run(ends[0].path, ()).outputs

    def _refuse(self, cause: str, advice: str) -> NoReturn:
        raise BranchError(frames.location(self._line), f"The cause is that {cause}.", advice)

    def _follow(self, paths: list[Path], stops: Collection[Exit]) -> list[End]:
        """Each path to one of `stops`, or to the model's end. Those that can meet there do."""
        ends: list[End] = []
        pending = paths[::-1]
        while pending:
            end = self._replay.run(pending.pop(), stops)
            if end.question is not None:
                pending += self._branch(end, stops)
            elif end.error is not None:
                failure = failure_at(type(end.error).__name__, end.line, str(end.error))
                end.path.side.require(self._replay.as_tensor(False), failure)
            else:
                self._add(end, ends)
        return ends

    def _branch(self, asked: End, stops: Collection[Exit]) -> list[Path]:
        """Both sides, to the end of the first statement after which they are one."""
        assert asked.question is not None
        self._line, log, side = asked.line, asked.path.log, asked.path.side
        self._open.append(asked)
        if sum(x.kinds == asked.kinds and x.line == asked.line for x in self._open) > (
            _MOST_APART if ast.While in asked.kinds else _MOST_NESTED
        ):
            self._refuse("it decides how long a loop runs", _FOR_A_LOOP)
        self._inner += side.taken is not None
        if self._inner > _MOST_INNER:
            self._refuse(self._obstacle or "its sides do not meet before the next", _SAME_KINDS)
        holds = self._replay.as_tensor(asked.question)
        paths = [
            Path((*log, Answer(answer, True)), side.entering(asked.question, holds, answer))
            for answer in (True, False)
        ]
        for number in range(len(asked.kinds)):
            ends = self._follow(paths, [*stops, (len(log), number)])
            paths = [end.path for end in ends]
            if len(ends) < 2 or all(_has_left(end, stops) for end in ends):
                break
        self._open.pop()
        if len(paths) > _MOST_APART:
            self._refuse(self._obstacle, _SAME_KINDS)
        return [replace(paths[0], side=side)] if len(paths) == 1 else paths

    def _add(self, end: End, ends: list[End]) -> None:
        for other in ends:
            if other.place == end.place and (met := self._met(other, end)):
                ends[ends.index(other)] = met
                return
        ends.append(end)

    def _met(self, a: End, b: End) -> End | None:
        """`b`, with what `a` holds where that is taken."""
        ours, theirs = _completed(a.variables, b.variables), _completed(b.variables, a.variables)
        sides = a.path.side, b.path.side
        if isinstance(paths := variables.differences(ours, theirs), str):
            self._obstacle = paths
            return None
        # A variable that `b` has not assigned is read only where `a` is taken.
        new = {path[:1]: ours[path] for path in ours.keys() - theirs.keys() if not path[1:]}
        is_last = a.exits == [RETURN]
        if not is_last and (a.place in self._barred or not _may_meet(a, b, paths, new)):
            return None
        choose = variables.choosing(*sides, self._replay.operators.symbols)
        new |= {path: choose(ours[path], theirs[path]) for path in paths}
        for path in () if is_last else paths:
            for held in (ours, theirs):
                self._note_aliases(
                    held[path], new[path], [x for p, x in held.items() if p != path], a.place
                )
        assert sides[0].taken is not None and sides[1].taken is not None
        side = Side(
            sides[0].taken | sides[1].taken,
            _common(sides[0].answers, sides[1].answers),
            _common(sides[0].bounds, sides[1].bounds),
        )
        joined = Path((*b.path.log, Meeting(b.exits[0], new)), side)
        return replace(b, path=joined, variables=theirs | new)

    def _note_aliases(
        self, source: Tensor, chosen: Tensor, others: list[Any], place: object
    ) -> None:
        held = self._given | self._replay.operators.copies.keys()
        held |= {memory_of(x) for x in others if isinstance(x, Tensor)}
        for x in (source, chosen) if memory_of(source) in held else ():
            self._aliased[memory_of(x)] = place, x

    def _on_write(self, target: Tensor) -> None:
        if memory_of(target) in self._aliased:
            raise _Aliased(self._aliased[memory_of(target)][0])


_SAME_KINDS = (
    "Let both sides give tensors of one dtype and one number of axes, and the same Python values."
)
_FOR_A_LOOP = "Write a `for` of a fixed length with a `break`, or use torch.while_loop."


def _has_left(end: End, stops: Collection[Exit]) -> bool:
    return end.exits == [RETURN] or any(q == p and n >= m for q, n in end.exits for p, m in stops)


def _common(a: Any, b: Any) -> dict[Any, Any]:
    return {key: value for key, value in a.items() if b.get(key) == value}


def _completed(own: variables.Variables, other: variables.Variables) -> variables.Variables:
    """With the first value of each attribute that only the other side has changed."""
    changed = (path[0] for path in other if isinstance(path[0][0], Holder) and not path[1:])
    first = {(holder, key): holder.items.get(key, ABSENT) for holder, key in changed}
    return variables.flattened({key: x for key, x in first.items() if (key,) not in own}) | own


def _may_meet(a: End, b: End, paths: list[variables.Path], new: variables.Variables) -> bool:
    """Only the innermost frame's variables can be assigned."""
    changed = [path for path in (*paths, *new) if isinstance(path[0][0], int) and path[0][0]]
    if any(_is_rebound(b.variables, path) for path in changed):
        return False
    if any(isinstance(value, tuple) for value in new.values()):
        return False
    # Where the same question may come again, one side's lengths must stay its own.
    sides = a.path.side, b.path.side
    asked = sides[0].answers.keys() - _common(sides[0].answers, sides[1].answers).keys()
    is_held = any(
        isinstance(x, torch.SymBool) and x.node.expr in asked for x in a.variables.values()
    )
    pairs = ((a.variables.get(path), b.variables.get(path)) for path in paths)
    return not is_held or all(
        x is None or y is None or variables.have_one_shape(x, sides[0], y, sides[1])
        for x, y in pairs
    )


def _is_rebound(held: variables.Variables, path: variables.Path) -> bool:
    """Whether there are only tuples on the way from a variable to `path`."""
    return all(issubclass(held[path[:n]][0], tuple) for n in range(1, len(path)))
