"""From a task's folder to its model."""

import logging
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file

from .. import api, progress
from ..about import PACKAGE
from ..checking.parts import building_on
from ..errors import UsageError, summary
from ..runtime import plans
from ..runtime.gpus import default_device
from . import folders
from .building import eager_of
from .layout import Layout
from .models import model_of
from .options import Options
from .parts import designs_for
from .source import Source


def load(folder: Path, manifest: dict[str, Any], trust_remote_code: bool) -> Any:
    origin, device = manifest["origin"], default_device()
    here = Source(str(folder), "", trust_remote_code)
    there = Source(origin["name"], origin["revision"], trust_remote_code)
    try:
        config, processor, generation_config = here.config(), here.processor(), None
        if "decoder" in manifest["parts"]:
            generation_config = transformers.GenerationConfig.from_pretrained(folder)
    except Exception as error:  # Each of transformers' files fails in its own way.
        raise UsageError(f"The folder {str(folder)!r} may be damaged. {summary(error)}") from error
    has_weights = folders.WEIGHTS in manifest["files"]
    weights = load_file(folder / folders.WEIGHTS, str(device)) if has_weights else {}
    bundle = folders.Bundle(origin, Layout(**manifest["layout"]), device, processor, weights)
    files = {part: folder / f"{part}.plan" for part in manifest["parts"]}
    bundle.plans = {part: folders.mapped(file) for part, file in files.items()}
    bundle.gpus = manifest["gpus"]
    if _can_run_plans():
        loaded: dict[str, Any] = {part: plans.load(file) for part, file in files.items()}
        bundle.engines = {part: plan.with_those_needed for part, plan in loaded.items()}
    else:
        bundle.engines = _evaluated(bundle, trust_remote_code)
    return model_of(there.model_class(config, origin["is_bare"]), config, generation_config, bundle)


def _can_run_plans() -> bool:
    return torch.cuda.is_available()


@torch.no_grad()
def _evaluated(bundle: folders.Bundle, trust_remote_code: bool) -> dict[str, Any]:
    name, revision = bundle.origin["name"], bundle.origin["revision"]
    logging.getLogger(PACKAGE).warning(
        "There is no GPU, so the networks are built again from %r, and evaluated on the CPU.", name
    )
    source = Source.find(name, trust_remote_code, revision)
    if source.revision != revision:
        raise UsageError(f"{name!r} has changed since the build. With no GPU, build it again.")
    options, layout = Options(**bundle.origin["options"]), bundle.layout
    designs = designs_for(*eager_of(source, options, bundle.device), options)
    design = next((x for x in designs if x.layout.layers == layout.layers), None)
    if design is None:
        raise UsageError(f"{name!r} no longer has the cache that it had. Build it again.")
    engines = {}
    for role, part in design.parts.items():
        progress.step(f"Building the {role}")
        with building_on(bundle.device, builds_apart=True):
            engines[role] = api.compile(part.module, **part.arguments, min_block_size=1)
    return engines
