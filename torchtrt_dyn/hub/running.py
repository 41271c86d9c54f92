"""One input of a user's through a model, and the answer as text."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from .._compat import pytree
from ..errors import UsageError
from .inputs import part_of

_NEW_TOKENS, _LABELS = 256, 5


def read(first_input: str, processor: Any, words: Sequence[str], generates: bool) -> dict[str, Any]:
    """The model's inputs. Two texts are a pair, as a reranker takes it."""
    kind = {"input_ids": "tokenizer", "pixel_values": "image_processor"}.get(first_input)
    if (prepare := part_of(processor, kind or "feature_extractor")) is None:
        raise UsageError("This model has no tokenizer or processor, so call it from Python.")
    if len(words) > (2 if kind == "tokenizer" and not generates else 1):
        raise UsageError(f"This model does not take {len(words)} inputs. Put a text in quotes.")
    if kind == "tokenizer" and generates and prepare.chat_template:
        messages = [{"role": "user", "content": words[0]}]
        options = {"add_generation_prompt": True, "return_dict": True, "return_tensors": "pt"}
        return dict(prepare.apply_chat_template(messages, **options))
    if kind == "tokenizer":
        return dict(prepare(*words, return_tensors="pt"))
    try:
        data = (_image if kind else _audio)(Path(words[0]).expanduser(), prepare)
    except (OSError, RuntimeError) as error:
        what = "an image" if kind else "audio"
        raise UsageError(f"Cannot read {words[0]!r} as {what}. {error}") from error
    return dict(data)


def _image(file: Path, prepare: Any) -> Any:
    from PIL import Image, ImageOps

    with Image.open(file) as image:
        return prepare(ImageOps.exif_transpose(image).convert("RGB"), return_tensors="pt")


def _audio(file: Path, prepare: Any) -> Any:
    import soundfile  # type: ignore[import-untyped]
    import soxr  # type: ignore[import-untyped]

    with file.open("rb") as opened:
        wave, rate = soundfile.read(opened, dtype="float32", always_2d=True)
    wave = soxr.resample(wave.mean(1), rate, prepare.sampling_rate)
    options = {"return_tensors": "pt", "return_attention_mask": True, "truncation": False}
    return prepare(wave, sampling_rate=prepare.sampling_rate, **options)


@torch.no_grad()
def answer(model: Any, inputs: dict[str, Any], max_new_tokens: int | None) -> str:
    tokenizer, layout = part_of(model.processor, "tokenizer"), model.layout
    if layout.outputs is None:
        prompt = 0 if layout.inputs else inputs["input_ids"].shape[1]
        # A model for audio has a length of its own.
        usual = max(min(_NEW_TOKENS, layout.max_length - prompt - 1), 1)
        new = max_new_tokens or (None if "input_features" in inputs else usual)
        ids = model.generate(**inputs, **{"max_new_tokens": new} if new else {})[0, prompt:]
        return str(tokenizer.decode(ids, skip_special_tokens=True)).strip()
    outputs, kind = model(**inputs), type(model).__name__
    if "sentence_embedding" in outputs:
        return json.dumps(outputs["sentence_embedding"][0].tolist())
    if kind.endswith("ForCTC") and tokenizer is not None:
        return str(tokenizer.decode(outputs.logits[0].argmax(-1)))
    if "Classification" in kind and outputs.logits.ndim == 2:
        return _labels(outputs.logits[0].float(), model.config)
    return json.dumps(pytree.tree_map_only(torch.Tensor, torch.Tensor.tolist, dict(outputs)))


def _labels(logits: torch.Tensor, config: Any) -> str:
    """A single score, such as a reranker's, is shown as it is."""
    is_multiple = config.problem_type == "multi_label_classification"
    scores = logits.sigmoid() if is_multiple else logits.softmax(0)
    scores = logits if len(logits) == 1 or config.problem_type == "regression" else scores
    best = scores.topk(min(_LABELS, len(scores))).indices.tolist()
    return "\n".join(f"{scores[i]:.4f} {config.id2label[i]}" for i in best)
