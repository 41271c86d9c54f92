"""A task's folder: its plans, its tokenizer, its configuration and a manifest."""

import hashlib
import json
import mmap
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from ..about import VERSION
from ..checking import files
from ..errors import UsageError
from ..runtime.gpus import TENSORRT
from .layout import Layout

MANIFEST, WEIGHTS, FORMAT = "torchtrt_dyn.json", "shared.safetensors", 1


@dataclass
class Bundle:
    """A model's engines, and all that is saved with them."""

    origin: dict[str, Any]  # The source's name and revision, the options, and whether it is bare.
    layout: Layout
    device: torch.device
    processor: Any
    weights: dict[str, torch.Tensor]  # Inputs of every engine.
    engines: dict[str, Callable[..., Mapping[str, torch.Tensor]]] = field(default_factory=dict)
    plans: dict[str, Any] = field(default_factory=dict)
    gpus: list[str] = field(default_factory=list)
    reports: dict[str, Any] = field(default_factory=dict)  # Unless it was loaded.


def is_a_task(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or any(folder.glob("*.plan"))


def check_destination(folder: Path) -> bool:
    """Whether it is an earlier build, which may be replaced. Nothing else is."""
    if not (folder / MANIFEST).is_file():
        files.check_new_folder(folder)
        return False
    known = {MANIFEST, *_manifest(folder)["files"]}
    if others := sorted(set(_files_in(folder)) - known):
        raise UsageError(
            f"Cannot replace {str(folder)!r}: {others[0]!r} in it is not from a build."
        )
    return True


def write(destination: Any, model: Any) -> None:
    bundle, folder = model.bundle, files.as_path(destination)
    with files.writing_folder(folder, replaces=check_destination(folder)) as draft:
        for part, plan in bundle.plans.items():
            (draft / f"{part}.plan").write_bytes(plan)
        if bundle.weights:
            (draft / WEIGHTS).write_bytes(save({n: x.cpu() for n, x in bundle.weights.items()}))
        generation_config = model.generation_config if "decoder" in bundle.plans else None
        for saved in (model.config, bundle.processor):
            if saved is not None:
                saved.save_pretrained(draft)
        if generation_config is not None:  # Its own method refuses what its own loader takes.
            generation_config.to_json_file(draft / "generation_config.json")
        manifest = {
            "format": FORMAT,
            "torchtrt_dyn": VERSION,
            "tensorrt": TENSORRT,
            "gpus": bundle.gpus,
            "origin": bundle.origin,
            "parts": list(bundle.plans),
            "layout": asdict(bundle.layout),
            "files": {name: _digest(draft / name) for name in _files_in(draft)},
        }
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")


def read(folder: Path) -> dict[str, Any]:
    """The manifest of a folder that is whole, and whose plans this TensorRT reads."""
    manifest = _manifest(folder)
    for name, digest in manifest["files"].items():
        if not (folder / name).is_file():
            raise _damaged(folder, f"{name!r} is missing")
        if _digest(folder / name) != digest:
            raise _damaged(folder, f"{name!r} has changed")
    if manifest["tensorrt"] != TENSORRT:
        raise UsageError(
            f"The plans in {str(folder)!r} were built by {manifest['tensorrt']}, and this is "
            f"{TENSORRT}. Build {manifest['origin']['name']!r} again."
        )
    return manifest


def _manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise UsageError(f"A later release of torchtrt_dyn has written {str(folder)!r}.")
        Layout(**manifest["layout"])
        plans = {f"{part}.plan" for part in manifest["parts"]}
        has_keys = {"name", "revision", "options", "is_bare"} <= manifest["origin"].keys()
        is_inside = all(not Path(x).is_absolute() and ".." not in x for x in manifest["files"])
        if not (plans <= manifest["files"].keys() and plans and has_keys and is_inside):
            raise KeyError
        manifest["tensorrt"], manifest["gpus"]
    except UsageError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(folder, f"{MANIFEST} cannot be read") from error
    return manifest


def _damaged(folder: Path, cause: str) -> UsageError:
    return UsageError(f"The folder {str(folder)!r} is damaged: {cause}. Build it again.")


def _files_in(folder: Path) -> list[str]:
    return sorted(x.relative_to(folder).as_posix() for x in folder.rglob("*") if not x.is_dir())


def _digest(path: Path) -> str | None:
    """Text has none, so that a user may edit the settings."""
    is_binary = path.suffix in (".plan", ".safetensors")
    return hashlib.sha256(mapped(path)).hexdigest() if is_binary else None


def mapped(path: Path) -> Any:
    with path.open("rb") as file:
        return (
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.path.getsize(path) else b""
        )
