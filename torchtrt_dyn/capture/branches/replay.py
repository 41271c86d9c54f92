"""Running a model along one path through its branches, up to the next place where that matters.

Python cannot go back to an `if`. So the model runs again from its start, and each of PyTorch's
functions gives what it gave before, which adds nothing to the graph.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from traceback import FrameSummary, walk_stack
from types import FrameType
from typing import Any, NamedTuple, NoReturn
from unittest.mock import patch

import sympy
import torch
from torch import Tensor

from ..._compat import SymNode, get_proxy_mode, pytree
from ...errors import UsageError
from ...graph import frames
from ...graph.nodes import expression_of, tensors_among
from ...intercepting import Args, Func, Intercepting, Kwargs
from ...operators.checks import failure_at
from ...shapes.data_dependent import is_unbacked
from ..snapshot import Holder, Snapshot
from . import variables
from .operators import Operators, erase_since, last_node, written_by
from .sides import Side, bound_in
from .statements import is_raising, names_in_use, statements_around
from .variables import Variables

frames.SYMBOLIC_NUMBERS.add(__file__)

_ALWAYS_RUN = "_set_grad_enabled", "_enter_autocast", "_exit_autocast"
_AS_TENSORS: dict[str, Callable[..., Tensor]] = {
    "__bool__": lambda x: x,
    "is_nonzero": lambda input: input,
    "allclose": lambda *args, **kwargs: torch.isclose(*args, **kwargs).all(),
}

# The place of a question in the log, and the number of a statement around it.
Exit = tuple[int, int]
RETURN: Exit = (-1, -1)


class Result(NamedTuple):
    func: Any
    value: Any


class Answer(NamedTuple):
    value: bool
    is_a_branch: bool = False


class Meeting(NamedTuple):
    """Another side has joined this one."""

    exit: Exit
    values: Variables


@dataclass(frozen=True)
class Path:
    log: tuple[Result | Answer | Meeting, ...] = ()
    side: Side = field(default_factory=Side)


@dataclass(eq=False)
class End:
    path: Path
    question: torch.SymBool | None = None  # If it has stopped at one. `kinds` are around that.
    kinds: list[type] = field(default_factory=list)
    line: FrameSummary | None = None
    error: Exception | None = None  # If the model has raised.
    exits: list[Exit] = field(default_factory=list)  # If it has left statements, or returned.
    place: object = None
    variables: Variables = field(default_factory=dict)
    outputs: Any = None


class _Stop(BaseException):
    """No `except Exception` of the model's catches it."""


class _NeedsBound(BaseException):
    pass


class Replay(Intercepting):
    def __init__(self, model: torch.nn.Module, forward: Callable[[], Any], inputs: Any) -> None:
        super().__init__()
        self._forward, self._inputs, self.start = forward, inputs, Snapshot(model, inputs)
        self.operators = Operators()
        self.device = next(iter(tensors_among(inputs)), torch.empty(0)).device
        self.on_write: Callable[[Tensor], object] = lambda x: None
        self._is_in_an_operator = False
        self.operators.note_symbols(inputs)

    def run(self, path: Path, stops: Collection[Exit]) -> End:
        """Past the end of `path`, to a question, to one of `stops`, or to the model's end."""
        self._log, self._side, self._stops = list(path.log), path.side, stops
        self._next, self._root = 0, sys._getframe()
        self._watched: dict[FrameType, dict[Exit, range]] = {}
        self._end: End | None = None
        self.start.restore()
        tracer, debugger = get_proxy_mode().tracer, sys.gettrace()  # type: ignore[union-attr]
        modules = OrderedDict(tracer.module_stack)
        guard, expect = SymNode.guard_bool, SymNode.expect_true
        try:
            with (
                patch.object(SymNode, "guard_bool", lambda *x: self._on_question(guard, *x)),
                patch.object(SymNode, "expect_true", lambda *x: self._on_check(expect, *x)),
                self,
            ):
                sys.settrace(lambda *_: None)
                outputs = [self._forward()]
                sys.settrace(debugger)
                self._meet([RETURN], {"outputs": outputs})
            held = self._variables({"outputs": outputs})
            return End(self._path(), exits=[RETURN], variables=held, outputs=outputs[0])
        except _Stop:
            assert self._end is not None
            return self._end
        except Exception as error:
            if self._side.taken is None or not (line := _line_that_raises(error)):
                raise
            return End(self._path(), error=error, line=line)
        finally:
            sys.settrace(debugger)
            tracer.module_stack = modules

    def _path(self) -> Path:
        return Path(tuple(self._log), self._side)

    def _stop(self, **found: Any) -> NoReturn:
        self._end = End(self._path(), **found)
        raise _Stop

    def _replayed(self, kind: type) -> Any:
        """The next entry of the log, or None at its end."""
        if self._next == len(self._log):
            return None
        if not isinstance(entry := self._log[self._next], kind):
            line = frames.location(frames.model_frame(list(frames.current())))
            raise UsageError(f"The model does not do the same in each run, as at {line}")
        self._next += 1
        return entry

    def _record(self, entry: Any) -> Any:
        self._log.append(entry)
        self._next += 1
        return entry.value

    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        name = getattr(func, "__name__", "")
        if name in _ALWAYS_RUN or self._end or self._is_in_an_operator:
            return func(*args, **kwargs)
        if name == "equal" and self.intercept(_have_one_shape, args, kwargs):
            name, args = "__bool__", [self.intercept(_all_equal, args, kwargs)]
        if func is torch._assert and isinstance(args[0], Tensor):
            func, args = torch._assert_async, [args[0], _failure("AssertionError", args[1])]
        if name in _AS_TENSORS:  # The question then comes from outside any operator.
            holds = self.intercept(_AS_TENSORS[name], args, kwargs)
            return bool(self.intercept(_as_condition, [holds], {}))
        entry = self._replayed(Result)
        value = entry.value if entry else self._record(Result(func, self._call(func, args, kwargs)))
        return pytree.tree_map(lambda x: x, value) if isinstance(value, list) else value

    def _call(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        with self._inside_an_operator():
            for target in written_by(func, args, kwargs):
                self.on_write(target)
            while True:
                last = last_node()
                try:
                    return self.operators.call(self._side, func, args, kwargs)
                except _NeedsBound as needed:
                    erase_since(last)
                    self._require_bound(*needed.args)

    @contextmanager
    def _inside_an_operator(self) -> Iterator[None]:
        """Nothing that happens there is the model's own doing, so none of it is logged."""
        self._is_in_an_operator = True
        try:
            yield
        finally:
            self._is_in_an_operator = False

    def _on_check(self, stock: Callable[..., bool], node: SymNode, *args: Any) -> bool:
        """An operator's demand on a size, or a `torch._check`."""
        if not self._is_in_an_operator and (entry := self._replayed(Answer)):
            return bool(entry.value)
        is_open = self._side.taken is not None and any(map(is_unbacked, node.expr.free_symbols))
        is_open = is_open and node.shape_env._maybe_evaluate_static(node.expr) is None  # type: ignore[union-attr]
        bound = bound_in(node.expr, node.shape_env) if is_open else None
        if self._is_in_an_operator:
            if (
                bound
                and bound[0] in self.operators.symbols
                and self._side.within(bound).bounds != self._side.bounds
            ):
                raise _NeedsBound(bound)
            return stock(node, *args)
        if is_open:
            with self._inside_an_operator():
                self._side.require(self.as_tensor(torch.SymBool(node)), _failure("RuntimeError"))
            self._side = self._side.within(bound)
        return bool(self._record(Answer(is_open or stock(node, *args))))

    def _require_bound(self, bound: Any) -> None:
        symbol, low, high = bound
        size = self.operators.symbols[symbol]
        for holds in _holding(size, low, high):
            self._side.require(self.as_tensor(holds), _failure("RuntimeError"))
        self._side = self._side.within(bound)

    def as_tensor(self, holds: Any) -> Tensor:
        return torch.scalar_tensor(holds, dtype=torch.bool, device=self.device)

    def _on_question(self, stock: Callable[..., bool], node: SymNode, *args: Any) -> bool:
        if self._is_in_an_operator or self._end:
            return stock(node, *args)
        if entry := self._replayed(Answer):
            if entry.is_a_branch:
                self._watch(self._next - 1)
            return bool(entry.value)
        if not any(map(is_unbacked, node.expr.free_symbols)):
            return bool(self._record(Answer(stock(node, *args))))
        env: Any = node.shape_env
        known = self._side.answers.get(node.expr)
        known = (
            env._maybe_evaluate_static(self._side.clamped(node.expr)) if known is None else known
        )
        if known is not None:
            return bool(self._record(Answer(bool(known))))
        kinds = [x.kind for frame in self._stack() for x in statements_around(frame)]
        line = frames.model_frame(list(frames.current()))
        self._stop(question=torch.SymBool(node), kinds=kinds, line=line)

    def _stack(self, frame: FrameType | None = None) -> list[FrameType]:
        """The model's frames, the innermost first."""
        found = []
        for caller, _ in walk_stack(frame or sys._getframe()):
            if caller is self._root:
                break
            found += [caller] * _may_branch(caller.f_code.co_filename)
        return found

    def _watch(self, question: int) -> None:
        around = [(frame, x.lines) for frame in self._stack() for x in statements_around(frame)]
        for number, (frame, lines) in enumerate(around):
            self._watched.setdefault(frame, {})[question, number] = lines
            frame.f_trace = self._on_event

    def _on_event(self, frame: FrameType, event: str, given: Any) -> Any:
        watched = self._watched.get(frame, {})
        if event == "exception" and given[0] is not StopIteration:
            watched.clear()  # Where it goes on, if it does, is no place to meet.
        exits = [exit for exit, lines in watched.items() if frame.f_lineno not in lines]
        if event == "line" and exits and not self._end:
            for exit in exits:
                del watched[exit]
            stack = self._stack(frame)
            roots: Any = {depth: caller.f_locals for depth, caller in enumerate(stack)}
            self._meet(exits, roots)
            # A statement that was left by a return ends with the one around its call.
            is_wanted = any(q == p and n >= m for q, n in exits for p, m in self._stops)
            if is_wanted and self._next == len(self._log):
                used = names_in_use(frame)
                roots[0] = {name: x for name, x in roots[0].items() if name in used}
                place = tuple((caller.f_code, caller.f_lasti) for caller in stack)
                self._stop(exits=exits, place=place, variables=self._variables(roots))
        return self._on_event

    def _variables(self, roots: dict[Any, Any]) -> Variables:
        """Each path begins with a frame's depth and a name, or with a change of the model."""
        named = {(key, name): x for key, root in roots.items() for name, x in _pairs(root)}
        changes = (c for c in self.start.changes() if c.holder.is_registered or not c.is_pytorchs)
        with self._inside_an_operator():
            return variables.flattened(named | {(c.holder, c.key): c.new for c in changes})

    def _meet(self, exits: list[Exit], roots: dict[Any, Any]) -> None:
        while self._next < len(self._log) and isinstance(entry := self._log[self._next], Meeting):
            if entry.exit not in exits:
                return
            self._next += 1
            for ((owner, key), *rest), value in entry.values.items():
                holder = owner.value if isinstance(owner, Holder) else roots[owner]
                variables.put(holder, (key, *rest), value)


def _pairs(root: Any) -> Any:
    return root.items() if isinstance(root, dict) else enumerate(root)


def _holding(size: Any, low: Any, high: Any) -> list[Any]:
    ends = [(low, size.__ge__), (high, size.__le__)]
    return [compare(int(end)) for end, compare in ends if sympy.sympify(end).is_Integer]


def _as_condition(x: Tensor) -> Any:
    return (x if x.dtype == torch.bool else x != 0).item()


def _have_one_shape(a: Tensor, b: Tensor) -> bool:
    return list(map(expression_of, a.shape)) == list(map(expression_of, b.shape))


def _all_equal(a: Tensor, b: Tensor) -> Tensor:
    return (a == b).all()


def _may_branch(file: str) -> bool:
    """PyTorch's layers and distributions are written as a model is."""
    is_a_call = file == torch.nn.modules.module.__file__
    is_pytorchs = frames.is_in("nn", file) or frames.is_in("distributions", file)
    return frames.is_the_models(file) or (is_pytorchs and not is_a_call)


def _failure(kind: str, text: object = "") -> str:
    return failure_at(kind, frames.model_frame(list(frames.current())), str(text))


def _line_that_raises(error: Exception) -> FrameSummary | None:
    """None unless the model's own `raise` or `assert` is the cause."""
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    own = [x for x in entries if _may_branch(x.tb_frame.f_code.co_filename)]
    if not (own and is_raising(own[-1].tb_frame, own[-1].tb_lasti, own[-1].tb_lineno)):
        is_a_check = entries[-1].tb_frame.f_code in (torch._assert.__code__,)
        if not (own and is_a_check):
            return None
    stack = [FrameSummary(x.tb_frame.f_code.co_filename, x.tb_lineno, "") for x in entries[::-1]]
    return frames.model_frame(stack)
