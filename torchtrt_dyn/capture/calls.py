"""The user's own calls of a model, and the ranges that they span."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .._compat import pytree, torch_tensorrt
from ..errors import UsageError
from ..shapes.intervals import Span


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def leaves(self) -> list[Any]:
        return pytree.tree_leaves((self.args, self.kwargs))

    def with_leaves(self, leaves: Iterable[Any]) -> "Call":
        return Call(*pytree.tree_structure((self.args, self.kwargs)).unflatten(list(leaves)))

    def copied_to(self, device: torch.device) -> "Call":
        """A model may write to its inputs."""
        return self.with_leaves(
            x.detach().to(device, copy=True) if torch.is_tensor(x) else x for x in self.leaves
        )


def as_calls(samples: Any) -> list[Call]:
    if isinstance(samples, Mapping | torch.Tensor):
        samples = [samples]
    if isinstance(samples, str) or not isinstance(samples, Iterable | None):
        raise UsageError(f"samples takes a list of calls, not a {type(samples).__name__}.")
    return [_as_call(number, sample) for number, sample in enumerate(samples or ())]


def _as_call(number: int, sample: Any) -> Call:
    if isinstance(sample, Call):
        return sample
    if isinstance(sample, Mapping):
        return Call((), dict(sample))
    if not isinstance(sample, tuple | list | torch.Tensor):
        raise UsageError(
            f"samples[{number}] is a {type(sample).__name__}. Each sample is a tuple of arguments "
            "or a dict of keywords."
        )
    return Call((sample,) if isinstance(sample, torch.Tensor) else tuple(sample), {})


def positional_names(model: torch.nn.Module) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]


def in_the_form_of(form: Call, calls: Sequence[Call], names: Sequence[str]) -> list[Call]:
    """Each argument by position or by keyword, as `form` has it."""

    def by_name(call: Call) -> dict[str, Any]:
        places = (names[i] if names[i:] else f"argument {i}" for i in range(len(call.args)))
        return dict(zip(places, call.args, strict=True)) | call.kwargs

    wanted, count, found = list(by_name(form)), len(form.args), []
    for number, given in enumerate(map(by_name, calls)):
        if given.keys() != set(wanted):
            raise UsageError(f"samples[{number}] gives {list(given)}, but {wanted} are expected.")
        values = [given[name] for name in wanted]
        found.append(Call(tuple(values[:count]), {name: given[name] for name in form.kwargs}))
        if len(found[-1].leaves) != len(form.leaves):
            raise UsageError(
                f"samples[{number}] holds {len(found[-1].leaves)} values, "
                f"but {len(form.leaves)} are expected."
            )
    return found


def typical(calls: Sequence[Call]) -> Call:
    """The middle one by size, among those with the fewest lengths of 0 or 1."""

    def shapes(call: Call) -> list[torch.Size]:
        return [x.shape for x in call.leaves if torch.is_tensor(x)]

    def shortness(call: Call) -> int:
        return sum(n < 2 for shape in shapes(call) for n in shape)

    least = min(map(shortness, calls))
    best = [call for call in calls if shortness(call) == least]
    return sorted(best, key=lambda call: sum(s.numel() for s in shapes(call)))[len(best) // 2]


def spanned_by(calls: Sequence[Call]) -> Call:
    """An `Input` in the place of each tensor whose shape varies."""
    usual = typical(calls)

    def spanned(x: Any, *others: Any) -> Any:
        shapes = [y.shape for y in others if torch.is_tensor(y) and torch.is_tensor(x)]
        if len(set(shapes)) < 2 or len(set(map(len, shapes))) > 1:
            return x
        low, high = ([end(lengths) for lengths in zip(*shapes, strict=True)] for end in (min, max))
        spec = torch_tensorrt.Input(min_shape=low, opt_shape=x.shape, max_shape=high, dtype=x.dtype)
        spec.shape["min_shape"] = tuple(low)  # 2.11 turns a length of 0 into 1.
        return spec

    return usual.with_leaves(map(spanned, usual.leaves, *(call.leaves for call in calls)))


class Expected(NamedTuple):
    """What an engine takes for one input."""

    name: str
    dtype: torch.dtype | None  # None for a plain value.
    profiles: Sequence[Sequence[Span]]
    value: Any = None


def refuse_misfits(calls: Sequence[Call], inputs: Sequence[Expected]) -> None:
    for number, call in enumerate(calls):
        for x, expected in zip(call.leaves, inputs, strict=True):
            if misfit := _misfit(x, expected):
                raise UsageError(f"In samples[{number}], {expected.name}{misfit}.")


def _misfit(x: Any, expected: Expected) -> str | None:
    if expected.dtype is None:
        is_free = isinstance(expected.value, torch.SymInt)
        is_same = is_free or (not torch.is_tensor(x) and x == expected.value)
        return None if is_same else f" is not {expected.value!r}, which the engine has built in"
    if not torch.is_tensor(x) or x.dtype != expected.dtype:
        return f" is {getattr(x, 'dtype', type(x).__name__)}, not {expected.dtype}"
    if x.ndim != len(expected.profiles[0]):
        return f" has {x.ndim} axes, not {len(expected.profiles[0])}"
    outside = [
        [
            f".shape[{index}] is {n}, outside its range {span.min}..{span.max}"
            for index, (n, span) in enumerate(zip(x.shape, spans, strict=True))
            if not span.min <= n <= span.max
        ]
        for spans in expected.profiles
    ]
    return min(outside, key=len)[0] if all(outside) else None


def tiled(x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A sample's values, repeated or cut to another shape."""
    x = x.detach().clone()
    for axis, n in enumerate(shape):
        if n != x.shape[axis]:
            x = x.index_select(axis, torch.arange(n, device=x.device) % x.shape[axis])
    return x
