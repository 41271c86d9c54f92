"""The graph passes, in the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...shapes.limits import refuse_huge_tensors
from .attention import fit_attention_to_its_layer, keep_attention_out_of_its_layer
from .autocast import cast_matmuls_down
from .batch_norm_folding import fold_batch_norms
from .branches import inline_branches
from .complex_numbers import split_complex_tensors
from .experts import unify_grouped_matmuls
from .float64.splitting import split_doubles
from .grouped_heads import keep_heads_grouped
from .high_rank import merge_high_rank_axes
from .loops import lower_loops
from .masked_rows import compute_masked_rows_in_place
from .outputs import copy_inputs_that_are_all_of_the_outputs
from .pad_folding import bring_pads_to_their_users
from .quantization.matmuls import convert_narrow_matmuls
from .quantization.quantizers import dequantize_straight_to_half, translate_quantizers
from .quantization.round_trips import skip_narrow_round_trips
from .quantization.weights import keep_weights_quantized
from .scalars import give_each_user_its_own_scalars
from .stencils import break_deep_stencils


@dataclass(frozen=True)
class Pass:
    rewrite: Callable[..., None]  # It is given the graph, and then its options.
    # Both of these are given the `Compilation`.
    options: Callable[[Any], tuple[Any, ...]] = lambda _: ()
    when: Callable[[Any], object] = lambda _: True
    # A change of precision applies also to the operators that the user keeps in PyTorch.
    sets_precision: bool = False


STOCK_PASSES = None  # Their place in the list. Constant folding is among them.

PASSES: list[Pass | None] = [
    # First, because later passes write matmuls of their own, which must stay exact.
    Pass(cast_matmuls_down, lambda c: (c.settings,), lambda c: c.settings.enable_autocast, True),
    Pass(refuse_huge_tensors),  # Before constant folding would compute one.
    Pass(inline_branches),
    Pass(lower_loops),
    Pass(unify_grouped_matmuls),
    Pass(split_complex_tensors),
    Pass(keep_heads_grouped),
    Pass(fit_attention_to_its_layer),
    Pass(keep_attention_out_of_its_layer, when=lambda c: c.joins_a_loop),
    Pass(translate_quantizers, sets_precision=True),
    Pass(convert_narrow_matmuls, sets_precision=True),
    Pass(skip_narrow_round_trips, sets_precision=True),
    Pass(dequantize_straight_to_half, sets_precision=True),
    Pass(
        keep_weights_quantized, lambda c: (not c.settings.immutable_weights,), sets_precision=True
    ),
    Pass(split_doubles, lambda c: (c.settings.truncate_double,), sets_precision=True),
    STOCK_PASSES,
    # A refit looks for each weight as the model has it.
    Pass(fold_batch_norms, when=lambda c: c.settings.immutable_weights),
    Pass(copy_inputs_that_are_all_of_the_outputs),
    Pass(compute_masked_rows_in_place),
    Pass(merge_high_rank_axes),
    Pass(bring_pads_to_their_users),
    Pass(give_each_user_its_own_scalars),
    Pass(break_deep_stencils),
]
