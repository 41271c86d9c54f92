"""A model that people know, and that stock does not make one engine of."""

from importlib.util import find_spec

import torch
from torch.export import ExportedProgram

from .. import api
from .._compat import torch_tensorrt
from ..errors import UsageError

TITLE = (
    "torchvision's SqueezeNet, with random weights, for 1 to 4 images of 64 to 160 pixels a side."
)


def make_model() -> torch.nn.Module:
    if not find_spec("torchvision"):
        raise UsageError("The demo needs torchvision. Install it with: pip install torchvision")
    from torchvision.models import squeezenet1_1

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model: torch.nn.Module = squeezenet1_1().eval()
    return model


def export(model: torch.nn.Module) -> ExportedProgram:
    images = torch_tensorrt.Input(
        min_shape=(1, 3, 64, 64), opt_shape=(2, 3, 96, 128), max_shape=(4, 3, 160, 160)
    )
    return api.export(model, [images])
