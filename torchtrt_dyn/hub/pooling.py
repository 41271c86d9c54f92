"""The layers with which sentence-transformers makes one vector of a text's tokens."""

import json
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from ..errors import UsageError
from .source import Source

# In the order in which several are joined, each with its older name.
_MODES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


class Pooling(torch.nn.Module):
    def __init__(
        self, modes: list[str], after: list[torch.nn.Module], max_length: int | None
    ) -> None:
        super().__init__()
        self.modes, self.after, self.max_length = modes, torch.nn.Sequential(*after), max_length

    def forward(self, tokens: Tensor, mask: Tensor) -> Any:
        pooled = [_pooled(mode, tokens.float(), mask[..., None].float()) for mode in self.modes]
        return self.after(torch.cat(pooled, 1)).to(tokens.dtype)


def _pooled(mode: str, tokens: Tensor, mask: Tensor) -> Tensor:
    if mode == "max":
        return tokens.where(mask != 0, -1e9).amax(1)
    if mode == "weightedmean":
        mask = mask * torch.ones_like(mask).cumsum(1)
    if mode in ("cls", "lasttoken"):  # Padding may be on either side.
        counts = mask.cumsum(1)
        mask = mask * (counts == (1 if mode == "cls" else counts[:, -1:]))
    count = mask.sum(1).clamp(min=1e-9)
    return (tokens * mask).sum(1) / (count.sqrt() if mode == "mean_sqrt_len_tokens" else count)


class _Normalize(torch.nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x, dim=1)


def pooling_of(source: Source) -> Pooling | None:
    def read(name: str) -> Any:
        return json.loads(file.read_bytes()) if (file := source.file(name)) else {}

    layers = [(x["type"].rpartition(".")[2], x["path"]) for x in read("modules.json")]
    if "Pooling" not in dict(layers):
        return None
    modes, after = list[str](), list[torch.nn.Module]()
    for kind, path in layers:
        if kind == "Pooling":
            config = read(f"{path}/config.json")
            named = config.get("pooling_mode") or []
            modes = [named] if isinstance(named, str) else named
            modes = modes or [m for m, old in _MODES.items() if config.get(f"pooling_mode_{old}")]
        elif kind == "Normalize":
            after.append(_Normalize())
        elif kind == "Dense" and (weights := source.file(f"{path}/model.safetensors")):
            after += _dense(read(f"{path}/config.json"), load_file(weights))
        elif kind != "Transformer":
            raise UsageError(f"{source.name!r} has a layer {path or kind}, which is not supported.")
    if not modes or not _MODES.keys() >= {*modes}:
        raise UsageError(f"{source.name!r} pools by {modes}, which is not supported.")
    return Pooling(modes, after, read("sentence_bert_config.json").get("max_seq_length")).eval()


def _dense(config: Any, weights: dict[str, Tensor]) -> list[torch.nn.Module]:
    linear = torch.nn.Linear(config["in_features"], config["out_features"], config["bias"])
    linear.load_state_dict({name.removeprefix("linear."): x for name, x in weights.items()})
    activation = config["activation_function"]
    if not activation.startswith("torch.nn."):
        raise UsageError(f"The activation {activation!r} is not supported.")
    return [linear, getattr(torch.nn, activation.rpartition(".")[2])()]
