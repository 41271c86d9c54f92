"""What a user asks of a build."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import torch

from ..errors import UsageError
from ..runtime import gpus as named_gpus

_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_QUANTIZED = "int8", "int4"


@dataclass(frozen=True)
class Options:
    """None leaves the choice to the model's configuration."""

    max_batch_size: int | None = None
    max_length: int | None = None
    dtype: str | None = None
    quantize: str | None = None
    gpus: list[str] = field(default_factory=list)

    @classmethod
    def read(
        cls, max_batch_size: Any, max_length: Any, dtype: Any, quantize: Any, gpus: Any
    ) -> "Options":
        return cls(
            _count("max_batch_size", max_batch_size, 1),
            _count("max_length", max_length, 4),
            _dtype(dtype),
            _quantized(quantize),
            named_gpus.names(named_gpus.parse(gpus)),
        )


def _count(name: str, value: Any, least: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def _name(value: object) -> str:
    return str(value).strip().lower().removeprefix("torch.")


def _dtype(value: object) -> str | None:
    if value is None or _name(value) == "auto":
        return None
    name = _name(getattr(torch, _DTYPES.get(_name(value), _name(value)), None))
    if name not in _DTYPES.values():
        raise UsageError(f"dtype must be float32, float16 or bfloat16, not {value!r}.")
    return name


def _quantized(value: object) -> str | None:
    if value is not None and _name(value) not in _QUANTIZED:
        raise UsageError(f"quantize must be int8 or int4, not {value!r}.")
    return None if value is None else _name(value)
