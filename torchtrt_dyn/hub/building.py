"""From a model of transformers to verified engines."""

import logging
from dataclasses import asdict
from typing import Any

import torch

from .. import progress
from ..about import PACKAGE
from ..capture.comparison import Verdict
from ..checking.check import check
from ..checking.report import Report
from ..checking.trial import TOO_LARGE
from ..errors import UnsoundError, UsageError, summary
from ..runtime.gpus import default_device
from .folders import Bundle
from .models import model_of
from .options import Options
from .parts import Design, designs_for
from .pooling import pooling_of
from .source import Source
from .verifying import compare_generation

log = logging.getLogger(PACKAGE)


def origin_of(source: Source, options: Options) -> dict[str, Any]:
    return {"name": source.name, "revision": source.revision, "options": asdict(options)}


def eager_of(source: Source, options: Options, device: torch.device) -> tuple[Any, Any, Any]:
    """The model, its processor and its pooling."""
    progress.step("Loading the model")
    config, pooling = source.config(), pooling_of(source)
    model = source.model(source.model_class(config, pooling is not None), config, options)
    return model.to(device), source.processor(), pooling and pooling.to(device)


def build_from(source: Source, options: Options) -> Any:
    device = torch.device("cpu") if options.gpus else default_device()
    eager, processor, pooling = eager_of(source, options, device)
    origin = origin_of(source, options) | {"is_bare": pooling is not None}
    return build(eager, options, processor, pooling, origin)


@torch.no_grad()
def build(
    eager: Any, options: Options, processor: Any = None, pooling: Any = None, origin: Any = None
) -> Any:
    """By the first design that is sound."""
    failures: list[UnsoundError] = []
    for design in designs_for(eager, processor, pooling, options):
        bundle = Bundle(origin, design.layout, eager.device, processor, design.weights)
        try:
            model = _verified(eager, design, bundle, options)
        except UnsoundError as failure:
            log.info("%s", failure)
            failures.append(failure)
            continue
        if "decoder" in design.parts and not design.layout.layers:
            log.warning(
                "%s has no cache that an engine can fill, so each step reads the whole text.",
                type(eager).__name__,
            )
        return model
    raise failures[0]


def _verified(eager: Any, design: Design, bundle: Bundle, options: Options) -> Any:
    name = type(eager).__name__
    for role, part in design.parts.items():
        progress.step(f"Building the {role}")
        try:
            report = check(part.module, **part.arguments, gpus=options.gpus or None)
        except UsageError as error:
            raise UnsoundError(f"The {role} of {name} cannot be exported. {error}") from error
        if not _is_sound(report) or report.state.buffers:
            cause = "keeps state of its own" if _is_sound(report) else "is not sound"
            raise UnsoundError(f"The {role} of {name} {cause}.\n{report}")
        bundle.engines[role], bundle.plans[role] = report.run, report.plans[0]
        bundle.reports[role], bundle.gpus = report, report.gpus
    model = model_of(type(eager), eager.config, getattr(eager, "generation_config", None), bundle)
    if "decoder" in design.parts:
        progress.step("Generating beside eager")
        encoder = design.parts.get("encoder")
        source = encoder and {n: encoder.samples[-1][n] for n in design.layout.inputs}
        try:
            outcome = compare_generation(model, eager, source, bundle.reports["decoder"].tolerance)
        except Exception as error:  # The family's own `generate` may raise anything.
            raise UnsoundError(f"{name} does not generate. {summary(error)}") from error
        if outcome.verdict is not Verdict.AGREES:
            raise UnsoundError(f"For a padded batch, {name} differs from eager: {outcome.detail}.")
    return model


def _is_sound(report: Report) -> bool:
    """At the sizes that are small enough to compare."""
    outcomes = (outcome for _, outcome in report.runs if TOO_LARGE not in outcome.detail)
    verdicts = {outcome.verdict for outcome in outcomes} - {Verdict.SKIPPED}
    return not (report.objection or report.blockers) and verdicts == {Verdict.AGREES}
