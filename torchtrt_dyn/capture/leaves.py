"""The inputs that a user gives, one by one: the name, the ranges and an example of each."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import torch

from .._compat import pytree, torch_tensorrt
from ..errors import UsageError
from ..network.builder import MAX_RANK
from ..shapes.input_sizes import NEVER_REACHED, profiles_of
from ..shapes.intervals import Span
from .calls import Call, Expected

MAX_EXAMPLE_ELEMENTS = 2**31 - 1


def with_keywords_unpacked(model: torch.nn.Module, call: Call) -> Call:
    """A tokenizer's result, given as one argument to a model that takes its items as keywords."""
    first = next(iter(inspect.signature(model.forward).parameters), None)
    is_packed = len(call.args) == 1 and isinstance(call.args[0], Mapping) and first in call.args[0]
    is_plain = is_packed and type(call.args[0]) is dict  # The model may want just that.
    return Call((), {**call.args[0], **call.kwargs}) if is_packed and not is_plain else call


def in_forwards_order(model: torch.nn.Module, call: Call) -> Call:
    """A plan's inputs are in the order of the keywords."""
    places = {name: i for i, name in enumerate(inspect.signature(model.forward).parameters)}
    names = sorted(call.kwargs, key=lambda name: places.get(name, len(places)))
    return Call(call.args, {name: call.kwargs[name] for name in names})


def named_leaves(
    model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[tuple[str, Any]]:
    signature = inspect.signature(model.forward)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise UsageError(
            f"The inputs do not fit forward({', '.join(signature.parameters)}): {error}."
        ) from error
    for name, value in (signature.bind_partial(*args).arguments | dict(kwargs)).items():
        for path, leaf in pytree.tree_leaves_with_path(value):
            yield name + pytree.keystr(path), leaf


def checked_profiles(name: str, spec: Any) -> list[list[Span]]:
    """For each profile, a span for each axis. What is no tensor has no axes."""
    if not isinstance(spec, torch_tensorrt.Input | torch.Tensor):
        return [[]]
    shapes = list(spec.shape.values()) if isinstance(spec.shape, dict) else [spec.shape]
    if len({len(shape) for shape in shapes}) > 1:
        raise UsageError(f"The min, opt and max shapes of {name} differ in rank: {spec.shape}.")
    if len(shapes[0]) > MAX_RANK:
        raise UsageError(
            f"{name} has {len(shapes[0])} axes, and TensorRT holds at most {MAX_RANK}."
        )
    profiles = profiles_of(spec)
    for spans in profiles:
        for index, (low, opt, high) in enumerate(spans):
            if not 0 <= low <= opt <= high:
                raise UsageError(
                    f"{name}.shape[{index}] needs 0 <= min <= opt <= max, but has min {low}, "
                    f"opt {opt} and max {high}."
                )
            if high >= NEVER_REACHED:
                raise UsageError(
                    f"{name}.shape[{index}] has a max of {high:,}, and TensorRT's limit is "
                    f"{NEVER_REACHED - 1:,}."
                )
        if (count := prod(span.opt for span in spans)) > MAX_EXAMPLE_ELEMENTS:
            raise UsageError(
                f"{name} has {count:,} elements at opt, and the limit is {MAX_EXAMPLE_ELEMENTS:,}."
            )
    return profiles


def expected_of(name: str, spec: Any) -> Expected:
    if not isinstance(spec, torch_tensorrt.Input | torch.Tensor):
        return Expected(name, None, [], spec)
    return Expected(name, _dtype_of(spec), checked_profiles(name, spec))


def _dtype_of(spec: Any) -> torch.dtype:
    if isinstance(spec, torch.Tensor):
        return spec.dtype
    return (
        torch.float32 if spec.dtype is torch_tensorrt.dtype.unknown else spec.dtype.to(torch.dtype)
    )


def given_domain(spec: Any) -> tuple[float, float] | None:
    """A default domain ends with the class's own number, and a given one with an equal one."""
    domain = spec.tensor_domain if isinstance(spec, torch_tensorrt.Input) else None
    is_given = domain and domain[1] is not torch_tensorrt.Input.high_tensor_domain_excl
    return (float(domain[0]), float(domain[1])) if domain and is_given else None


def example_of(spec: Any, shape: Sequence[int], generator: torch.Generator | None) -> torch.Tensor:
    """Tracing reads no values, and memory that is never written costs nothing."""
    dtype = _dtype_of(spec)
    if generator is None:
        return _untouched_zeros(shape, dtype)
    values = torch.empty(shape, device="cpu")
    values.uniform_(*spec.tensor_domain, generator=generator)
    return (values if dtype.is_floating_point else values.floor_()).to(dtype)


def varied(x: torch.Tensor, seed: int | None) -> torch.Tensor:
    """A user's own values, changed a little. Integers only change places."""
    if not seed or x.layout != torch.strided or (x.is_floating_point() and x.itemsize == 1):
        return x
    if x.is_floating_point():
        return x * (1 - 1 / (2 + seed)) + 1 / (7 + seed)
    return x.roll(seed, -1) if x.ndim and x.dtype.is_signed else x


def _untouched_zeros(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """NumPy gets zeros from the system, where PyTorch writes them."""
    memory = torch.from_numpy(np.zeros(prod(shape) * dtype.itemsize, np.uint8)).untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(memory).resize_(list(shape))


def refuse_meta(weights: Iterable[tuple[str, torch.Tensor]]) -> None:
    for name, weight in weights:
        if weight.is_meta:
            raise UsageError(f"{name} is on the meta device, so it has no values. Load it first.")


def refuse_unusable(name: str, spec: Any) -> None:
    if isinstance(spec, np.ndarray | Mapping):
        raise UsageError(
            f"{name} is a {type(spec).__name__}. Pass tensors, alone or in lists and plain dicts."
        )
    if isinstance(spec, torch.Tensor) and (spec.layout != torch.strided or spec.is_nested):
        raise UsageError(f"{name} is sparse or nested, and an engine takes only dense tensors.")
    if not isinstance(spec, torch_tensorrt.Input):
        return
    if not np.isfinite(spec.tensor_domain).all():
        raise UsageError(f"The tensor_domain of {name} must be finite, not {spec.tensor_domain}.")
    for shape in spec.shape.values() if isinstance(spec.shape, dict) else [spec.shape]:
        if any(n != int(n) for n in shape):
            raise UsageError(f"The sizes of {name} must be whole numbers, unlike {tuple(shape)}.")
