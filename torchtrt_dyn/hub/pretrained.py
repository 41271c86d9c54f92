"""Building or loading, whichever a name asks for."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..about import VERSION
from ..errors import UsageError
from . import folders
from .building import build_from, origin_of
from .loading import load
from .options import Options
from .source import Source


def from_pretrained(name: Any, options: Options, trust_remote_code: bool) -> Any:
    if not (isinstance(name, str | os.PathLike) and (name := os.fspath(name).strip())):
        raise UsageError(f"from_pretrained takes a model's name or a folder, not {name!r}.")
    if not folders.is_a_task(folder := Path(name).expanduser()):
        return build_from(Source.find(name, trust_remote_code), options)
    manifest = folders.read(folder)
    built = manifest["origin"]["options"] | {"gpus": manifest["gpus"]} | manifest["layout"]
    for option, asked in asdict(options).items():
        if asked and asked != built[option]:
            raise UsageError(
                f"{name!r} was built with {option}={built[option]!r}. For {asked!r}, build "
                f"{manifest['origin']['name']!r} again."
            )
    return load(folder, manifest, trust_remote_code)


def is_built(folder: Path, source: Source, options: Options) -> bool:
    try:
        manifest = folders.read(folder)
    except UsageError:
        return False
    is_same = origin_of(source, options).items() <= manifest["origin"].items()
    return is_same and manifest.get("torchtrt_dyn") == VERSION
