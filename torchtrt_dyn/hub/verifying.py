"""Generating for a padded batch, beside eager. `check` has only seen single calls."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from transformers import GenerationConfig, GenerationMixin, LogitsProcessorList

from ..capture.comparison import Outcome, Verdict, compare
from ..capture.values import RoundingOtherwise, nudged
from ..checking.ties import TakingTiesInOrder
from ..checking.tolerance import Tolerance
from .inputs import token_ids
from .layout import WINDOW_STEP

_STEPS, _NEARBY_RUNS = 5, 6


def compare_generation(model: Any, eager: Any, source: Any, tolerance: Tolerance) -> Outcome:
    """The logits of each step. Both sides go on from eager's tokens. `source` is the encoder's."""
    layout, config = model.layout, eager.config.get_text_config(decoder=True)
    steps = min(_STEPS, layout.max_length // 2)
    # The steps lead into the next window.
    length = min(WINDOW_STEP - 2, layout.max_length - steps)
    ids = token_ids(config, model.processor, length).to(model.device)
    ids = torch.cat([ids, ids.roll(1, 1)])[: layout.max_batch_size]
    mask = torch.ones_like(ids)
    mask[1:, : length // 2] = 0
    given = source or {"input_ids": ids, "attention_mask": mask}
    own = eager.generation_config
    start = next((x for x in (own.decoder_start_token_id, own.bos_token_id) if x is not None), 0)
    settings = GenerationConfig(
        max_new_tokens=steps,
        do_sample=False,
        num_beams=1,
        decoder_start_token_id=start if source else None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    chosen: list[torch.Tensor] = []

    def logits_of(side: Any, use_cache: bool = True) -> torch.Tensor:
        usual, side.generation_config, tokens = side.generation_config, settings, iter(chosen)
        force: Any = partial(_forced, tokens)
        try:
            processors = LogitsProcessorList([force] if chosen else [])
            options = {"logits_processor": processors, "use_cache": use_cache}
            found = GenerationMixin.generate(side, **given, **options)
        finally:
            side.generation_config = usual
        chosen[:] = found.sequences[:, -steps:].unbind(1)
        return torch.stack(found.logits)

    with TakingTiesInOrder():
        expected = logits_of(eager)
    actual = logits_of(model, bool(layout.layers))
    outcome = compare(actual, expected, tolerance.relative)
    if outcome.verdict is not Verdict.DIFFERS:
        return outcome
    with RoundingOtherwise(partial(nudged, share=tolerance.rounding, generator=torch.Generator())):
        nearby = [logits_of(eager) for _ in range(_NEARBY_RUNS)]
    outcome = compare(actual, expected, tolerance.relative, nearby, tolerance.is_coarse)
    if outcome.verdict is Verdict.DIFFERS and not layout.layers:
        with TakingTiesInOrder():
            uncached = logits_of(eager, use_cache=False)
        if compare(actual, uncached, tolerance.relative).verdict is Verdict.AGREES:
            cause = "The engine has no cache, and eager itself gives other logits without one"
            return replace(outcome, detail=f"{outcome.detail}. {cause}")
    return outcome


def _forced(
    tokens: Iterator[torch.Tensor], ids: torch.Tensor, scores: torch.Tensor
) -> torch.Tensor:
    return torch.full_like(scores, -torch.inf).scatter(1, next(tokens)[:, None], 0)
