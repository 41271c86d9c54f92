"""What a caller has to know about a model's engines. It is stored in the manifest."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import UsageError

# A step reads the cache up to a multiple of this, so that a CUDA graph can replay its shapes.
WINDOW_STEP = 64


@dataclass(frozen=True)
class Layout:
    max_batch_size: int
    max_length: int
    dtype: str
    # Of the one call, or of the encoder: the "min" and the "max" shape of each input.
    inputs: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)  # Inputs that the model does not read.
    outputs: str | None = None  # The pytree spec of the one call's.
    # Of the decoder. With no layers it has no cache, and reads the whole text at each step.
    layers: int = 0
    cache: dict[str, list[int]] = field(default_factory=dict)  # The shape of each tensor's row.
    chunk: int = 0  # The most new tokens in one call.
    has_token_profile: bool = False
    takes_positions: bool = False
    counts_positions: bool = False  # Given none, the model numbers them from 0.

    @property
    def longest_window(self) -> int:
        """The builder copies any window but the whole cache, so its rows are moved three times."""
        return self.max_length // 3 // WINDOW_STEP * WINDOW_STEP

    def new_cache(self, batch: int, device: torch.device) -> dict[str, Tensor]:
        """Zeros, because a masked row is still multiplied."""
        options: Any = {"dtype": getattr(torch, self.dtype), "device": device}
        return {name: torch.zeros(batch, *shape, **options) for name, shape in self.cache.items()}

    def step(self, ids: Tensor, mask: Tensor, positions: Any, cache: Mapping[str, Tensor]) -> Any:
        """The decoder's inputs. `mask` is for all tokens so far, the last of which are `ids`."""
        inputs = {"input_ids": ids, "attention_mask": mask}
        inputs |= {"position_ids": positions} if self.takes_positions else {}
        if self.layers:
            new, total = ids.shape[1], mask.shape[1]
            window = total + -total % WINDOW_STEP
            if new > 1 or not self.has_token_profile:
                window = min(max(window, self.chunk), self.max_length)
            elif window > self.longest_window:
                window = self.max_length
            inputs["attention_mask"] = F.pad(mask, (0, window - total))
            inputs["start"] = ids.new_full((1,), total - new)
        return {name: x.contiguous() for name, x in inputs.items()} | dict(cache)

    def refuse_past_limits(self, batch: int, length: int = 0, what: str = "The text") -> None:
        if not 0 < batch <= self.max_batch_size:
            raise UsageError(
                f"The batch has {batch} rows, beams included, and the engine takes 1 to "
                f"{self.max_batch_size}. That limit is max_batch_size."
            )
        if length > self.max_length:
            raise UsageError(
                f"{what} has {length} tokens, and the engine takes {self.max_length}. That limit "
                "is max_length."
            )

    def completed(self, given: Mapping[str, Any], device: torch.device) -> dict[str, Tensor]:
        """The inputs of the one call or of the encoder, with those that have a default."""
        inputs: dict[str, Tensor] = {}
        for name, ends in self.inputs.items():
            if (x := given.get(name)) is None and name.endswith(("mask", "type_ids")) and inputs:
                last = next(x for n, x in reversed(inputs.items()) if not n.endswith("mask"))
                shape = last.shape[0], *last.shape[1 - len(ends["min"]) :]
                shape = last.shape[:2] if len(ends["min"]) == 2 else shape
                x = torch.full(shape, int(name.endswith("mask")))
            if not torch.is_tensor(x) or x.ndim != len(ends["min"]):
                raise UsageError(
                    f"The model needs {name} as a tensor with {len(ends['min'])} axes. A tokenizer "
                    'or a processor gives that with return_tensors="pt".'
                )
            self.refuse_past_limits(len(x), x.shape[1] * (name == "input_ids"))
            if not all(
                a <= n <= b for a, n, b in zip(ends["min"], x.shape, ends["max"], strict=True)
            ):
                raise UsageError(
                    f"{name} is {list(x.shape)}, and the engine takes "
                    f"{ends['min']} to {ends['max']}."
                )
            is_real = name.endswith(("values", "features"))
            inputs[name] = x.to(device, getattr(torch, self.dtype) if is_real else torch.int64)
        return inputs
