"""The GPUs that a plan is built for. TensorRT-RTX finishes the plan on the GPU that loads it."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from .._compat import IS_RTX, trt
from ..errors import EngineError, UsageError
from ..network.formats import BY_TYPE

TENSORRT = f"{'TensorRT-RTX' if IS_RTX else 'TensorRT'} {trt.__version__}"

# What a plan suits when no GPU is named: GeForce 30, 40 and 50, but not 20.
_OLDEST_BY_DEFAULT = 80


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def known() -> list[int]:
    """Those that the builder has a name for, and the one in this machine."""
    return sorted({*_named(), *_present()}) if IS_RTX else []


def _present() -> list[int]:
    if not torch.cuda.is_available():
        return []
    major, minor = torch.cuda.get_device_capability()
    return [10 * major + minor]


def _named() -> list[int]:
    members = trt.ComputeCapability.__members__ if IS_RTX else ()
    return sorted(int(name[2:]) for name in members if re.fullmatch(r"SM\d+", name))


def parse(gpus: Any) -> list[int]:
    """Of `"sm_89"`, `"8.9"`, `89` or a list of those."""
    if gpus is None:
        return []
    if not IS_RTX:
        raise UsageError('Only TensorRT-RTX builds for a named GPU: install "torchtrt-dyn[rtx]".')
    is_list = isinstance(gpus, Iterable) and not isinstance(gpus, str)
    return sorted(set(map(_number, gpus if is_list else [gpus])))


def _number(gpu: object) -> int:
    text = ".".join(map(str, gpu)) if isinstance(gpu, tuple) else str(gpu)
    found = re.fullmatch(r"(?:sm_?)?(\d\d?)\.?(\d)", text.strip(), re.IGNORECASE)
    if not found or (number := int(found[1] + found[2])) not in known():
        choices = ", ".join(names(known()))
        raise UsageError(f"The builder does not know the GPU {gpu!r}. The choices are {choices}.")
    return number


def names(gpus: Iterable[int]) -> list[str]:
    return [f"sm_{number}" for number in gpus]


def by_default() -> list[int]:
    return _present() or [number for number in known() if number >= _OLDEST_BY_DEFAULT]


def able_to_run(net: trt.INetworkDefinition, named: Sequence[int]) -> list[int]:
    """The GPUs to build for. It is empty where the builder's own choice will do."""
    layers = map(net.get_layer, range(net.num_layers))
    narrow = (x for x in layers if x.type.name in ("DEQUANTIZE", "QUANTIZE", "DYNAMIC_QUANTIZE"))
    types = {x.dtype for layer in narrow for x in (layer.get_input(0), layer.get_output(0))}
    formats = [BY_TYPE[kind] for kind in types & BY_TYPE.keys() if BY_TYPE[kind].oldest_gpu]
    if not formats:
        return list(named)
    format = max(formats, key=lambda format: format.oldest_gpu)
    able = [number for number in named or by_default() if number >= format.oldest_gpu]
    if unable := [number for number in named if number not in able]:
        raise EngineError(
            f"{', '.join(names(unable))} cannot compute in {format.name}, which needs "
            f"sm_{format.oldest_gpu} or newer. Name a newer GPU, or quantize to int8 or int4."
        )
    return able


def aim_at(config: trt.IBuilderConfig, gpus: list[int]) -> None:
    """A card with no name, such as sm_90, can only be the one in this machine."""
    config.num_compute_capabilities = len(gpus)
    for index, number in enumerate(gpus):
        target = getattr(trt.ComputeCapability, f"SM{number}", trt.ComputeCapability.CURRENT)
        if not config.set_compute_capability(target, index):
            raise UsageError(f"TensorRT-RTX refuses sm_{number} as a target. Its log says why.")


def aim_at_this_card(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Left alone, TensorRT-RTX builds for the cards that it names, but for the 20-series."""
    config = stock(*args, **kwargs)
    covered = {number for number in _named() if number >= _OLDEST_BY_DEFAULT}
    if IS_RTX and not config.num_compute_capabilities and not set(_present()) <= covered:
        aim_at(config, _present())
    return config
