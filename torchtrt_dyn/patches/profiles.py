"""Making each engine's profile hold every size that the engine can be given."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from unittest.mock import patch

import torch
from torch.fx import GraphModule

from .._compat import ValueRanges, int_oo, partitioning
from ..graph.input_sizes import STOCK_SPAN, InputSizes, axes_of, expression_of
from ..sizes.intervals import traced_bounds
from ..switch import setting

_HEADROOM = 4

_asked: ContextVar[InputSizes | None] = ContextVar("asked", default=None)


def bound_open_sizes(graph: GraphModule) -> None:
    """Tell `torch.compile` where the profile ends, so that it compiles again for a larger size.

    Otherwise the engine refuses that size, and an example past the end (a second of audio) does not
    build at all. Sizes computed from these get finite ranges too.
    """
    for axis in axes_of(graph.graph.find_nodes(op="placeholder")):
        if isinstance(axis.size, torch.SymInt) and isinstance(example := axis.size.node.hint, int):
            _bound(axis.size, example)


def _bound(size: torch.SymInt, example: int) -> None:
    known = traced_bounds(size)
    limit = max(known.lower, 1) * STOCK_SPAN
    if abs(example) > limit:
        limit = _HEADROOM << abs(example).bit_length()
    if known.upper == int_oo:
        torch._check(size <= int(limit))
    if known.lower == -int_oo:  # An integer argument, not a length.
        torch._check(size >= (1 if example >= 1 else -int(limit)))


@contextmanager
def covering_derived_sizes() -> Iterator[None]:
    """Stock lets a batch be 1 but not, at a later engine's input, `3 * batch` be 3."""
    stock = partitioning.construct_dynamic_input

    def construct(shape: Sequence[int | torch.SymInt], *args: Any, **kwargs: Any) -> Any:
        spec = stock(shape, *args, **kwargs)
        low, high = list(spec.shape["min_shape"]), list(spec.shape["max_shape"])
        for i, size in enumerate(shape):
            if isinstance(size, torch.SymInt) and not size.node.expr.is_Symbol:
                known = traced_bounds(size)
                if known.lower != -int_oo and known.upper != int_oo:
                    least = known.lower if spec.is_shape_tensor else max(known.lower, 1)
                    low[i], high[i] = min(low[i], int(least)), max(high[i], int(known.upper))
                if not spec.is_shape_tensor:  # Intervals make `w - w // 4` look negative.
                    low[i] = max(low[i], 0)
        spec.shape |= {"min_shape": tuple(low), "max_shape": tuple(high)}
        if asked := _asked.get():
            spec.shape |= {key: _as_asked(asked, shape, key, spec.shape[key]) for key in spec.shape}
        return spec

    with patch.object(partitioning, "construct_dynamic_input", construct):
        yield


@contextmanager
def building_profiles_for(sizes: InputSizes) -> Iterator[None]:
    """Stock takes opt from export's example, and tracing starts every range at 2."""
    ranges = sizes.env.var_to_range
    traced = {symbol: ranges[symbol] for symbol, span in sizes.spans.items() if span.min < 2}
    ranges |= {s: ValueRanges(sizes.spans[s].min, known.upper) for s, known in traced.items()}
    try:
        with setting(_asked, sizes):
            yield
    finally:
        ranges |= traced


def _as_asked(
    asked: InputSizes, shape: Sequence[int | torch.SymInt], key: str, stock: Sequence[int]
) -> tuple[int, ...]:
    opt = asked.point("opt")
    inputs = {axis.expr: axis for axis in asked.axes}

    def length(expr: Any, default: int) -> int:
        if not expr.free_symbols <= opt.keys():
            return default
        if key == "opt_shape":
            return int(expr.xreplace(opt))
        # Other sizes need not be least where the inputs are: `-w % 4`.
        return asked.ends(inputs[expr])[key == "max_shape"] if expr in inputs else default

    return tuple(map(length, map(expression_of, shape), stock))
