"""The way into `hub/`, which needs transformers and is imported only when it is used."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from . import progress
from .errors import UsageError


@progress.showing()
def from_pretrained(
    name_or_folder: str | os.PathLike[str],
    *,
    max_batch_size: int | None = None,
    max_length: int | None = None,
    dtype: torch.dtype | str | None = None,
    quantize: str | None = None,
    gpus: Iterable[str | int] | None = None,
    trust_remote_code: bool = False,
) -> Any:
    """Build and verify the engines of a model of transformers, or load a folder of them.

    The result is of the model's own class. Call it, or its `generate`, as usual. `processor` is
    its tokenizer or processor, and `save_pretrained(folder)` writes all that it needs.

    Args:
        name_or_folder: A name on the Hugging Face Hub, a model's folder, or one of engines.
        max_batch_size: The most rows in a call, beams included. By default 8, or 1 of large ones.
        max_length: The most tokens in a row, new ones included. By default the model's, up to 1024.
        dtype: float32, float16 or bfloat16. By default that of the model's files.
        quantize: `"int8"` or `"int4"`, for the weights of linear layers.
        gpus: As for `check`.
        trust_remote_code: Whether code from the model's repository may run.

    Example:
        >>> name = "sentence-transformers/all-MiniLM-L6-v2"
        >>> model = torchtrt_dyn.from_pretrained(name, max_batch_size=2, max_length=16)
        >>> model(**model.processor("Hello", return_tensors="pt")).sentence_embedding.shape
        torch.Size([1, 384])
    """
    if not isinstance(trust_remote_code, bool):
        raise UsageError(f"trust_remote_code is True or False, not {trust_remote_code!r}.")
    with needing_the_extra():
        from .hub import pretrained
        from .hub.options import Options

        options = Options.read(max_batch_size, max_length, dtype, quantize, gpus)
        return pretrained.from_pretrained(name_or_folder, options, trust_remote_code)


@contextmanager
def needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(f'This needs {error.name}: install "torchtrt-dyn[hub]".') from error
