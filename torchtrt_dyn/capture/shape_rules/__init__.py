"""Shape inference that holds over a whole range, where PyTorch's own holds for the example."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from ..._compat import FAKE_KERNELS, META_KERNELS
from ...decompositions.composites import COMPOSITES
from . import (
    affine_grid,
    associative,
    cancelling,
    ceil_mode,
    circular,
    fake_quantizers,
    multiples,
    open_slices,
    pool_1d,
    quotients,
    recurrent,
    remembering,
    same_sizes,
    sections,
    trials,
    views,
)
from . import data_dependent as counts
from .overriding import overriding_composite

aten = torch.ops.aten

# A kernel that returns NotImplemented leaves the operator to PyTorch's.
_COMPOSITES: dict[Any, Any] = {
    aten._pad_circular.default: circular.pad_circular,
    aten.max_pool1d.default: pool_1d.max_pool1d,
    aten.scaled_dot_product_attention.default: counts.attention,
    aten.tensor_split.sections: sections.tensor_split,
    **COMPOSITES,
    **dict.fromkeys(recurrent.OPERATORS, recurrent.recurrent),
}
_KEPT_WHOLE = (
    aten.affine_grid_generator.default,
    aten.logsumexp.default,
    aten.roll.default,
    *recurrent.OPERATORS,
)


@contextmanager
def inferring_shapes_over_ranges() -> Iterator[None]:
    kernels: dict[Any, Any] = {
        aten.affine_grid_generator.default: affine_grid.affine_grid,
        aten.constant_pad_nd.default: same_sizes.pad,
        aten.cummax.default: counts.running_extreme,
        aten.cummin.default: counts.running_extreme,
        aten.logsumexp.default: counts.logsumexp,
        aten.masked_select.default: partial(
            counts.masked_select, FAKE_KERNELS[aten.masked_select.default]
        ),
        aten.roll.default: counts.roll,
        aten.slice.Tensor: partial(open_slices.slice_, FAKE_KERNELS[aten.slice.Tensor]),
        aten.unique_consecutive.default: partial(
            counts.unique_consecutive, FAKE_KERNELS[aten.unique_consecutive.default]
        ),
        aten.view.default: partial(views.view, FAKE_KERNELS[aten.view.default]),
        aten._unsafe_view.default: partial(views.view, FAKE_KERNELS[aten._unsafe_view.default]),
        **dict.fromkeys(recurrent.OPERATORS, recurrent.fake_kernel),
        aten._reshape_copy.default: views.reshape_copy,
        **fake_quantizers.KERNELS,
    }
    with ExitStack() as stack:
        stack.enter_context(patch.dict(FAKE_KERNELS, kernels))
        # An operator that is not listed here would be decomposed before its kernel is asked.
        stack.enter_context(patch.dict(META_KERNELS, dict.fromkeys(_KEPT_WHOLE)))
        stack.enter_context(remembering.remembering_arithmetic())
        stack.enter_context(quotients.simplifying_shallowly())
        stack.enter_context(multiples.rounding_up_to_multiples())
        stack.enter_context(cancelling.cancelling_factors())
        stack.enter_context(trials.deciding_by_trial())
        stack.enter_context(counts.counting_from_zero())
        stack.enter_context(ceil_mode.counting_windows())
        stack.enter_context(associative.scanning_any_length())
        stack.enter_context(fake_quantizers.reading_blocks_by_axis())
        for op, kernel in _COMPOSITES.items():
            stack.enter_context(overriding_composite(op, kernel))
        yield
