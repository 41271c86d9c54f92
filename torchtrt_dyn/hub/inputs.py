"""What a model takes: small samples of it, and the least and the largest shape of each input."""

import inspect
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._compat import torch_tensorrt
from ..capture.calls import Call, tiled
from ..capture.comparison import Verdict, compare
from ..capture.inferred import relations_in
from ..errors import UsageError, summary

BATCH = 8
_LARGE_ROW = 2**18  # With more elements in one input's row, the batch is 1 by default.
_SECONDS = 0.25, 1, 30
_IMAGES = (480, 640), (200, 1600), (1600, 200)
_TEXT = (
    "The first bicycle had no pedals, and its rider pushed it along the road with both feet. Fifty "
    "years later, makers in Paris fixed cranks to the front wheel. Chains, brakes and soft tyres "
    "followed, and by 1900 millions of people rode one to work. Why did it take so long? "
)

Row = dict[str, Tensor]


@dataclass
class Ranges:
    """Calls with a batch of 1, the first of which is typical. They span the ranges."""

    rows: list[Row]
    batch: int
    ignored: list[str] = field(default_factory=list)  # What the model takes, and does not read.
    other: "Ranges | None" = None  # Of a second kind of input, with a batch of its own.

    def sample(self, batch: int, row: int = 0) -> Row:
        own = {name: tiled(x, (batch, *x.shape[1:])) for name, x in self.rows[row].items()}
        if batch > 1 and (mask := own.get("attention_mask")) is not None:
            mask[1, mask.shape[1] // 2 + 1 :] = 0
        return own | (self.other.sample(min(batch, self.other.batch)) if self.other else {})

    def samples(self) -> list[Row]:
        return [self.sample(1), self.sample(min(2, self.batch))]

    def inputs(self) -> dict[str, Any]:
        specs = {}
        for name, x in self.rows[0].items():
            axes = zip(*(row[name].shape[1:] for row in self.rows), strict=True)
            spans = [(1, min(2, self.batch), self.batch), *((min(n), n[0], max(n)) for n in axes)]
            specs[name] = spec_of(spans, x.dtype, _domain(name, x))
        return specs | (self.other.inputs() if self.other else {})

    def equal(self) -> list[list[str]]:
        rows = product(range(len(self.rows)), {1, self.batch})
        shapes = [
            {n: torch.empty(b, *x.shape[1:], device="meta") for n, x in self.rows[i].items()}
            for i, b in rows
        ]
        own = relations_in([Call((), call) for call in shapes], self.rows[0])
        return [*own, *(self.other.equal() if self.other else ())]


def spec_of(spans: Any, dtype: torch.dtype, domain: tuple[float, float]) -> Any:
    """Each of the `spans` is a length, or its min, opt and max."""
    low, opt, high = zip(*((n, n, n) if isinstance(n, int) else n for n in spans), strict=True)
    shapes = (
        {"shape": low} if low == high else {"min_shape": low, "opt_shape": opt, "max_shape": high}
    )
    return torch_tensorrt.Input(**shapes, dtype=dtype, tensor_domain=domain)


def _domain(name: str, x: Tensor) -> tuple[float, float]:
    if name.endswith(("mask", "type_ids")):
        return 0, 2
    return float(x.min()), float(x.max()) + (not x.is_floating_point())


def token_ids(config: Any, processor: Any, length: int) -> Tensor:
    """One row. With no tokenizer that knows the text, they are drawn: equal ones hide faults."""
    if (tokenizer := part_of(processor, "tokenizer")) is not None:
        text = _TEXT * (length // 32 + 1)
        ids = tokenizer(text, truncation=True, max_length=max(length, 4), return_tensors="pt")
        if getattr(tokenizer, "unk_token_id", None) not in ids["input_ids"][0].tolist():
            return tiled(ids["input_ids"], (1, length))
    words, generator = config.vocab_size, torch.Generator().manual_seed(0)
    return torch.randint(min(3, words - 1), words, (1, length), generator=generator)


def part_of(processor: Any, kind: str) -> Any:
    """Its `tokenizer`, `image_processor` or `feature_extractor`, or None."""
    marks = {"tokenizer": "convert_ids_to_tokens", "feature_extractor": "sampling_rate"}
    is_it = hasattr(processor, marks.get(kind, "preprocess"))
    return getattr(processor, kind, processor if is_it else None)


def ranges_of(module: Any, model: Any, processor: Any, batch: int | None, length: int) -> Ranges:
    """`module` is `model`, or its encoder. `length` is that of a text, or of raw audio if not 0."""
    takes = inspect.signature(module.forward).parameters
    first = getattr(module, "main_input_name", model.main_input_name)
    kinds = sorted((name for name in _KINDS if name in takes), key=lambda name: name != first)
    found, failure = None, "its inputs are neither text, images nor audio"
    for kind in kinds[:2]:  # The second only if the first is not enough.
        rows = _KINDS[kind](model, processor, length)
        rows = [{name: _for(model, x) for name, x in row.items() if name in takes} for row in rows]
        size = max(prod(x.shape) for row in rows for x in row.values())
        # A tokenizer may give these for a pair of texts, though its model has no use for them.
        ignored = [name for name in ["token_type_ids"] if name not in takes]
        ranges = Ranges(rows, batch or (BATCH if size <= _LARGE_ROW else 1), ignored)
        found = replace(found, other=ranges) if found else ranges
        try:
            return _without_idle_masks(found, module)
        except Exception as error:
            failure = f"it does not run on {' and '.join(found.sample(1))} alone. {summary(error)}"
    raise UsageError(f"The task of {type(model).__name__} is not supported: {failure}")


def _for(model: Any, x: Tensor) -> Tensor:
    return x.to(model.device, model.dtype if x.is_floating_point() else torch.int64)


def _without_idle_masks(ranges: Ranges, module: Any) -> Ranges:
    """Such as that of Whisper's audio."""
    expected = module(**(call := ranges.sample(1)))
    for name in [name for name in ranges.rows[0] if name.endswith("mask")]:
        half = call[name].clone()
        half[:, half.shape[1] // 2 :] = 0
        if compare(module(**call | {name: half}), expected, 0).verdict is Verdict.AGREES:
            rows = [{key: x for key, x in row.items() if key != name} for row in ranges.rows]
            ranges = replace(ranges, rows=rows, ignored=[*ranges.ignored, name])
    return ranges


def _text(model: Any, processor: Any, length: int) -> list[Row]:
    config = model.config.get_text_config(encoder=True)
    has_types = getattr(config, "type_vocab_size", 0) > 1
    return [
        {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        | ({"token_type_ids": torch.zeros_like(ids)} if has_types else {})
        for ids in (token_ids(config, processor, n) for n in (min(length, 32), 1, length))
    ]


def _images(model: Any, processor: Any, length: int) -> list[Row]:
    generator = np.random.default_rng(0)
    if (prepare := part_of(processor, "image_processor")) is not None:
        images = (generator.integers(256, size=(*size, 3), dtype=np.uint8) for size in _IMAGES)
        return [dict(prepare(image, return_tensors="pt")) for image in images]
    config = getattr(model.config, "vision_config", getattr(model.config, "encoder", model.config))
    size = getattr(config, "image_size", 224)
    shape = (
        1,
        getattr(config, "num_channels", 3),
        *((size, size) if isinstance(size, int) else size),
    )
    return [{"pixel_values": torch.from_numpy(generator.normal(size=shape))}]


def _audio(model: Any, processor: Any, length: int) -> list[Row]:
    if (prepare := part_of(processor, "feature_extractor")) is None:
        raise UsageError(
            f"{type(model).__name__} takes audio, but comes with no feature extractor."
        )
    least, usual, most = (int(seconds * prepare.sampling_rate) for seconds in _SECONDS)
    options = {"return_tensors": "pt", "return_attention_mask": True}
    noise = np.random.default_rng(0).normal(0, 0.1, most).astype(np.float32)
    waves = noise[:usual], noise[:least], noise
    return [dict(prepare(x, sampling_rate=prepare.sampling_rate, **options)) for x in waves]


_KINDS = {"input_ids": _text, "pixel_values": _images}
_KINDS |= {"input_values": _audio, "input_features": _audio}
