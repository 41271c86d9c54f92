"""Branches of transformers that only skip work which would change nothing. It is always done."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from .adapter import Adapter, Branch, function_behind

_SHORT_CUTS = "select_indexer_tokens", "make_padding_mask"


def of_layers(kinds: Iterable[type]) -> Iterator[Adapter | Branch]:
    names = {kind.__module__ for kind in kinds if kind.__module__.startswith("transformers.")}
    for module in (sys.modules[name] for name in names):
        for name in _SHORT_CUTS:
            if function := function_behind(vars(module).get(name)):
                yield Branch(function, lambda *_: True)
        if "create_recurrent_attention_mask" in vars(module):
            yield Adapter(module, "create_recurrent_attention_mask", _recurrent_mask)
    for library, name, answer in _AT_ONE if names else ():
        if function := function_behind(getattr(sys.modules.get(library), name, None)):
            yield Branch(function, answer)


def _recurrent_mask(
    config: Any, inputs_embeds: Any, attention_mask: Any, *_: Any, **__: Any
) -> Any:
    """All ones where the library gives no mask, which it does for a single token."""
    if attention_mask is None or attention_mask.ndim != 2:
        return None
    length = inputs_embeds.shape[1]
    is_single = attention_mask.new_full((), length, dtype=torch.int64) == 1
    return attention_mask[:, -length:].masked_fill(is_single, 1)


def _as_if_not_one(question: Any, _: object = None) -> bool | None:
    """The example's answer to a comparison of a length with 1, if the example is longer."""
    sides = getattr(question.expr, "args", ())
    examples = {side.xreplace(question.shape_env.backed_var_to_val) for side in sides}
    is_longer = 1 in sides and all(n.is_Integer and n >= 1 for n in examples) and len(examples) == 2
    return question.hint if is_longer else None


def _unless_it_decides_the_mask(question: Any, variables: Mapping[str, Any]) -> bool | None:
    decides = variables.get("attention_mask") is None and variables.get("is_causal", True)
    return None if decides else _as_if_not_one(question)


# Nearly every model has these, and each would double the time of its export.
_AT_ONE: list[tuple[str, str, Any]] = [
    ("transformers.masking_utils", "_preprocess_mask_arguments", _as_if_not_one),
    *(
        ("transformers.masking_utils", f"create_{kind}causal_mask", _as_if_not_one)
        for kind in ("", "sliding_window_", "chunked_")
    ),
    (
        "transformers.integrations.sdpa_attention",
        "sdpa_attention_forward",
        _unless_it_decides_the_mask,
    ),
]
