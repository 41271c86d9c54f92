"""A model of transformers, by its name on the Hub or its folder."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.utils.hub import cached_file

from ..errors import UsageError, summary
from .folders import mapped
from .options import Options

_OF_A_PROCESSOR = ["tokenizer.json", "tokenizer_config.json"]
_OF_A_PROCESSOR += ["preprocessor_config.json", "processor_config.json"]
_OF_A_MODEL = ".json", ".safetensors", ".bin", ".py"
_INT4_BLOCK = 32


@dataclass(frozen=True)
class Source:
    name: str
    revision: str  # A commit on the Hub, or a digest of a folder's files.
    trust_remote_code: bool = False

    @classmethod
    def find(cls, name: str, trust_remote_code: bool, revision: str | None = None) -> "Source":
        if (folder := Path(name).expanduser()).is_dir():
            if not (folder / "config.json").is_file():
                raise UsageError(f"The folder {name!r} holds no model: it has no config.json.")
            return cls(str(folder.resolve()), _digest(folder), trust_remote_code)
        try:
            config: Any = cached_file(name, "config.json", revision=revision)
            return cls(name, Path(config).parent.name, trust_remote_code)
        except (OSError, ValueError, TypeError) as error:
            cause = summary(error).partition("\n")[0]
            raise UsageError(
                f"{name!r} is no folder, and no model of that name can be downloaded. {cause}"
            ) from error

    @property
    def _access(self) -> dict[str, Any]:
        revision = None if Path(self.name).is_dir() else self.revision
        return {"revision": revision, "trust_remote_code": self.trust_remote_code}

    def file(self, name: str) -> Path | None:
        missing = {"_raise_exceptions_for_missing_entries": False}
        found = cached_file(self.name, name, revision=self._access["revision"], **missing)
        return Path(found) if found else None

    def config(self) -> Any:
        try:
            return transformers.AutoConfig.from_pretrained(self.name, **self._access)
        except (OSError, ValueError) as error:
            raise UsageError(f"Cannot read the configuration of {self.name!r}. {error}") from error

    def model_class(self, config: Any, is_bare: bool = False) -> Any:
        """The one that it was saved from. A bare one has no head."""
        saved = None if is_bare else next(iter(config.architectures or ()), None)
        own = [x for key, x in getattr(config, "auto_map", {}).items() if "AutoModel" in key]
        own = [x for x in own if x.endswith(f".{saved}")] or own
        if own and self.trust_remote_code:
            return get_class_from_dynamic_module(own[0], self.name, **self._access)
        if kind := getattr(transformers, saved or "", None):
            return kind
        # A file that names no class, such as one of timm's, may still have labels for images.
        classifiers = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
        has_a_head = not is_bare and config.num_labels > 2 and type(config) in classifiers
        mapping = classifiers if has_a_head else transformers.MODEL_MAPPING
        if saved is None and type(config) in mapping:
            kinds = mapping[type(config)]
            return kinds[0] if isinstance(kinds, tuple) else kinds
        advice = " Its code is in its repository, and runs only with trust_remote_code." * bool(own)
        raise UsageError(f"transformers has no class {saved} for {self.name!r}.{advice}")

    def model(self, kind: Any, config: Any, options: Options) -> Any:
        dtype = options.dtype or "auto"
        try:
            model = kind.from_pretrained(self.name, config=config, dtype=dtype, **self._access)
        except OSError as error:
            raise UsageError(f"Cannot load the weights of {self.name!r}. {error}") from error
        if options.quantize:
            _quantize(model, options.quantize)
        return model.eval().requires_grad_(False)

    def processor(self) -> Any:
        """A tokenizer, or what prepares images or audio. None if it has none."""
        if any(map(self.file, _OF_A_PROCESSOR)):
            return transformers.AutoProcessor.from_pretrained(self.name, **self._access)
        try:  # For a model of timm, its settings are in the model's own configuration.
            return transformers.AutoImageProcessor.from_pretrained(self.name, **self._access)
        except (OSError, ValueError):
            return None


def _quantize(model: torch.nn.Module, kind: str) -> None:
    """A weight that is tied to another stays, or the plan would hold it twice."""
    from torchao import quantization as ao  # type: ignore[import-untyped]

    block = _INT4_BLOCK if kind == "int4" else 1
    uses = Counter(id(x) for _, x in model.named_parameters(remove_duplicate=False))
    linear = (m for m in model.modules() if isinstance(m, torch.nn.Linear))
    chosen = {m for m in linear if uses[id(m.weight)] == 1 and not m.in_features % block}
    if not chosen:
        raise UsageError(f"{type(model).__name__} has no torch.nn.Linear to quantize to {kind}.")
    blocks = ao.PerGroup(block) if kind == "int4" else ao.PerAxis(0)
    ao.quantize_(
        model, ao.IntxWeightOnlyConfig(getattr(torch, kind), blocks), lambda m, _: m in chosen
    )


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*"), *folder.glob("[0-9]_*/*")]):
        if path.suffix in _OF_A_MODEL and path.is_file():
            digest.update(mapped(path))
    return digest.hexdigest()
