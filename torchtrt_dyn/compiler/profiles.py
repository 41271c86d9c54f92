"""Making each engine's profile hold every size that the engine can be given, and no more."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import torch

from .._compat import ValueRanges, torch_tensorrt
from ..shapes.input_sizes import NEVER_REACHED, InputSizes
from ..shapes.intervals import PROFILES, Profile, Span, traced_bounds
from ..shapes.ranges import extremes_of
from ..switch import setting
from .compilation import Compilation

# For a size that a part left to PyTorch reads from a value, where nothing bounds it.
_MOST_DATA_DEPENDENT = 2**16

# In an engine's settings, which are saved with it: the spans of each dynamic axis, as plain tuples.
RANGES = "torchtrt_dyn_ranges"


def with_ranges(compilation: Compilation) -> Any:
    """Its settings, from which a refit will learn what the engine was built for."""
    settings, sizes = copy.copy(compilation.settings), compilation.sizes
    ends = [[sizes.point(end, p) for end in Span._fields] for p in sizes.profiles]
    known = (axis.expr for axis in sizes.axes if axis.expr.free_symbols <= sizes.spans.keys())
    vars(settings)[RANGES] = [[tuple(int(n.xreplace(x)) for x in p) for p in ends] for n in known]
    return settings


def within_profiles(compilation: Compilation) -> AbstractContextManager[None]:
    """Inside, passes and converters bound each size by what the engines can be given."""
    return setting(PROFILES, compilation.sizes.profiles)


def admitting_least_sizes(sizes: InputSizes) -> AbstractContextManager[object]:
    """Tracing starts every range at 2, and stock refuses an `Input` that starts below its trace."""
    ranges = sizes.env.var_to_range if sizes.env else {}
    low = {
        s: ValueRanges(span.min, ranges[s].upper) for s, span in sizes.spans.items() if span.min < 2
    }
    return patch.dict(ranges, low)


def describe_input(
    stock: Callable[..., Any], shape: Sequence[Any], dtype: torch.dtype, **options: Any
) -> Any:
    """The `Input` of one engine, from its traced shape."""
    if not PROFILES.get():
        return stock(shape, dtype, **options)
    is_number, profiles = options.get("is_shape_tensor", False), []
    for profile in PROFILES.get():
        spans = [_span(size, profile, is_number) for size in shape]
        ends = zip(Span._fields, zip(*spans, strict=True), strict=True)
        profiles.append({f"{end}_shape": lengths for end, lengths in ends})
    given = {"profiles": profiles} if profiles[1:] else profiles[0]
    name = options.get("name", "")
    spec = torch_tensorrt.Input(**given, dtype=dtype, name=name, is_shape_tensor=is_number)
    spec.shape |= {} if profiles[1:] else given  # 2.11 turns a length of 0 into 1.
    return spec


def _span(size: int | torch.SymInt, profile: Profile, is_number: bool) -> Span:
    if isinstance(size, int):
        return Span(size, size, size)
    expr = size.node.expr
    with setting(PROFILES, [profile]):
        if ends := extremes_of(size):
            low, high = ends[0], min(ends[1], NEVER_REACHED - 1)
        else:
            known = traced_bounds(size)
            low = int(known.lower) if known.lower.is_Integer else -_MOST_DATA_DEPENDENT
            is_asked = expr.free_symbols <= profile.keys()
            has_end = known.upper.is_Integer and (is_asked or known.upper < NEVER_REACHED)
            high = min(int(known.upper), NEVER_REACHED - 1) if has_end else _MOST_DATA_DEPENDENT
    low = low if is_number else max(low, 0)
    opt = expr.xreplace({symbol: span.opt for symbol, span in profile.items()})
    opt = int(opt) if expr.free_symbols <= profile.keys() else (max(low, 0) + high + 1) // 2
    return Span(low, min(max(opt, low), high), high)


def choose_a_profile_at_each_call(compiled: torch.nn.Module) -> None:
    engine: Any
    for engine in compiled.modules():
        if hasattr(engine, "serialized_engine"):
            engine.set_optimization_profile("auto")
