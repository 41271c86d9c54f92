"""Unmodified library models. Most are small configurations with seeded random weights."""

import re

from . import audio, detectors, text, vision
from .model import Model

MODELS = [*vision.MODELS, *audio.MODELS, *text.MODELS, *detectors.MODELS]


def matching(pattern: str) -> list[Model]:
    return [model for model in MODELS if re.search(pattern, model.name, re.IGNORECASE)]


def named(name: str) -> Model:
    return next(model for model in MODELS if model.name == name)
