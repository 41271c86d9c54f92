"""The architectures that the installed libraries list, and a tiny model of each."""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from testbed.rows import ranged
from testbed.zoo.model import BATCH, Model
from torchtrt_dyn.capture.comparison import tensors_in
from torchtrt_dyn.errors import summary

from .shrinking import IMAGE, WIDTH, WORDS, shrunk

_MOST_WEIGHTS = 40_000_000
_LENGTH = 2, 12, 40
_SMALLEST_FIRST = "test atto femto pico nano xxs xxt xs tiny _t0 _b0 _s0 050 _ti _t small _s 18 26"

Inputs = dict[str, tuple[tuple[Any, ...], dict[str, Any]]]  # Each with its axes and its options.
# What makes the model, what gives its likely inputs, and the arguments that are no tensors.
Recipe = tuple[Callable[[], Any], Callable[..., Any], dict[str, Any]]


class NoTinyModelError(Exception):
    """Nothing is known about TensorRT then."""


def names() -> list[str]:
    """In the order of a hash, so that the first few are a fair sample."""
    import diffusers
    import timm
    from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

    found = [
        *(f"transformers/{name}" for name in MODEL_MAPPING_NAMES),
        *(f"timm/{name}" for name in timm.list_modules()),
        *(f"diffusers/{n}" for n in dir(diffusers.models) if re.search("Model$|^Autoenc", n)),
    ]
    return sorted(set(found), key=lambda name: hashlib.sha256(name.encode()).digest())


class ByName(torch.nn.Module):
    """Tensors in, and the model's first result out."""

    def __init__(self, model: torch.nn.Module, names: list[str], **fixed: Any) -> None:
        super().__init__()
        self.model, self.names, self.fixed = model, names, fixed

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        result = self.model(**dict(zip(self.names, inputs, strict=True)), **self.fixed)
        return result if isinstance(result, torch.Tensor) else result[0]


def tiny(name: str, keeps_depth: bool = False) -> tuple[Model, torch.nn.Module]:
    """With the first of its likely inputs that eager PyTorch takes all over their range."""
    library, _, architecture = name.partition("/")
    try:
        make, choices, fixed = _LIBRARIES[library](architecture, keeps_depth)
        refuse_large(make)
        inner = Model(name, make).load()
    except Exception as error:
        raise NoTinyModelError(summary(error)) from error
    failure = "its inputs are of no known kind"
    for inputs in choices(inner):
        eager = ByName(inner, list(inputs), **fixed).eval()
        model = Model(name, make, several=partial(_specs, inputs), equal=_equal_axes(inputs))
        try:
            results = [eager(*model.tensors(end)) for end in ("min", "opt", "max")]
            eager(*_just_past_opt(model))
            if all(x.isfinite().all() for x in tensors_in(results)):
                return model, eager
            failure = "eager's result is not finite"
        except Exception as error:
            failure = summary(error)
    raise NoTinyModelError(failure)


def refuse_large(make: Callable[[], torch.nn.Module]) -> None:
    with torch.device("meta"):
        count = sum(weight.numel() for weight in make().parameters())
    if count > _MOST_WEIGHTS:
        raise ValueError(f"{count:,} weights are left")


def _just_past_opt(model: Model) -> Iterator[torch.Tensor]:
    for opt, most in zip(model.tensors("opt"), model.tensors("max"), strict=True):
        yield most[tuple(slice(n + 1) for n in opt.shape)].contiguous()


def _specs(inputs: Inputs) -> list[Any]:
    return [ranged(*axes, **options) for axes, options in inputs.values()]


def _equal_axes(inputs: Inputs) -> list[list[str]]:
    groups = [
        [
            f"inputs[{number}].shape[{index}]"
            for number, (axes, _) in enumerate(inputs.values())
            for index, axis in enumerate(axes)
            if axis is shared
        ]
        for shared in (BATCH, _LENGTH)
    ]
    return [group for group in groups if group[1:]]


def _images(name: str, channels: int, side: int) -> Iterator[Inputs]:
    for span in (64, 96, 160), side:
        yield {name: ((BATCH, channels, span, span), {})}


def _of_transformers(name: str, keeps_depth: bool) -> Recipe:
    import transformers

    default = transformers.AutoConfig.for_model(name)
    config = type(default).from_dict(shrunk(default.to_dict(), keeps_depth))

    def choices(model: Any) -> Iterator[Inputs]:
        takes = inspect.signature(model.forward).parameters
        ids = (BATCH, _LENGTH), {"dtype": torch.int64, "tensor_domain": (3, WORDS - 1)}
        # Any position may be padding, so some rows of a causal mask have no key.
        mask = (BATCH, _LENGTH), {"dtype": torch.int64, "tensor_domain": (0, 2)}
        more = {"decoder_input_ids": ids} if "decoder_input_ids" in takes else {}
        if "input_ids" in takes:
            yield {"input_ids": ids, **{n: mask for n in ["attention_mask"] if n in takes}, **more}
        if "pixel_values" in takes:
            vision = getattr(config, "vision_config", config)
            side = side if type(side := getattr(vision, "image_size", None)) is int else 224
            for image in _images("pixel_values", getattr(vision, "num_channels", 3), side):
                yield image
                yield from [image | {"input_ids": ids}] * ("input_ids" in takes)
        if "input_values" in takes:
            yield {"input_values": ((BATCH, (800, 1600, 4000)), {})}
        if "input_features" in takes:
            bins = getattr(config, "num_mel_bins", 80)
            frames = 2 * getattr(config, "max_source_positions", 32)
            for axes in (BATCH, (32, 48, 96), bins), (BATCH, bins, frames):
                yield {"input_features": (axes, {}), **more}

    fixed = {"use_cache": False} if hasattr(config, "use_cache") else {}
    return partial(transformers.AutoModel.from_config, config), choices, fixed


def _of_timm(family: str, keeps_depth: bool) -> Recipe:
    """A family's smallest member, to judge by its name. It always has its real depth."""
    import timm

    members = timm.list_models(module=family)
    name = next((m for word in _SMALLEST_FIRST.split() for m in members if word in m), members[0])

    def choices(model: Any) -> Iterator[Inputs]:
        return _images("x", *model.default_cfg["input_size"][:2])

    return partial(timm.create_model, name, num_classes=10), choices, {}


def _of_diffusers(name: str, keeps_depth: bool) -> Recipe:
    import diffusers

    kind = getattr(diffusers.models, name)
    settings = inspect.signature(kind.__init__).parameters.values()
    config = shrunk({p.name: p.default for p in settings if p.default is not p.empty}, keeps_depth)

    def choices(model: Any) -> Iterator[Inputs]:
        takes = inspect.signature(model.forward).parameters
        known = {
            "timestep": ((BATCH,), {}),
            "encoder_hidden_states": ((BATCH, _LENGTH, WIDTH), {}),
            "pooled_projections": ((BATCH, WIDTH), {}),
        }
        channels = config.get("in_channels") or 3
        for side in (IMAGE, 2 * IMAGE, 3 * IMAGE), IMAGE:
            for axes in (channels, side, side), (channels, 1, side, side), (side, channels):
                first = {next(iter(takes)): ((BATCH, *axes), {})}
                yield first | {name: spec for name, spec in known.items() if name in takes}

    return partial(kind, **config), choices, {}


_LIBRARIES = {"transformers": _of_transformers, "timm": _of_timm, "diffusers": _of_diffusers}
