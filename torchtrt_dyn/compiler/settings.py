"""Reading Torch-TensorRT's settings, and those of precision that it would take and then ignore."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule

from .._compat import DiskEngineCache, stock_defaults, to_torch_tensorrt_device, torch_tensorrt
from ..capture.quantizers import has_quantizers
from ..errors import UsageError
from ..graph.nodes import tensors_of
from ..graph.programs import every_node
from .passes.quantization.quantizers import is_quantizer
from .passes.quantization.stored_weights import NARROW

_HALVES = torch.float16, torch.bfloat16
# The setting that has taken the place of each, and whether it says the opposite.
DEPRECATED = {
    "truncate_long_and_double": ("truncate_double", False),
    "refit": ("immutable_weights", True),
    "make_refittable": ("immutable_weights", True),
}


def read_settings(given: Mapping[str, Any], model: object) -> tuple[Any, Any]:
    """Stock's `CompilationSettings`, and the engine cache. It too ignores any other keyword."""
    given = honoured(given, model)
    for old in DEPRECATED.keys() & given.keys():
        new, is_opposite = DEPRECATED[old]
        warnings.warn(f"{old} is deprecated: set {new}.", DeprecationWarning, stacklevel=1)
        given[new] = bool(given[old]) != is_opposite
    kind = torch_tensorrt.dynamo.CompilationSettings
    known = (field.name for field in fields(kind))
    chosen = {name: given[name] for name in known if given.get(name) is not None}
    chosen["device"] = to_torch_tensorrt_device(given.get("device"))
    if "engine_capability" in chosen:
        chosen["engine_capability"] = torch_tensorrt.EngineCapability._from(
            given["engine_capability"]
        )
    settings = kind(**chosen)
    if settings.refit_identical_engine_weights and settings.immutable_weights:
        raise UsageError("refit_identical_engine_weights needs immutable_weights=False.")
    if (half := settings.autocast_low_precision_type) and _as_torch(half) not in _HALVES:
        raise UsageError(f"autocast_low_precision_type is float16 or bfloat16, not {half}.")
    if not (settings.cache_built_engines or settings.reuse_cached_engines):
        return settings, None
    if (cache := given.get("custom_engine_cache")) is None:
        folder = given.get("engine_cache_dir", stock_defaults.ENGINE_CACHE_DIR)
        cache = DiskEngineCache(
            folder, given.get("engine_cache_size", stock_defaults.ENGINE_CACHE_SIZE)
        )
    return settings, cache


def honoured(settings: Mapping[str, Any], model: object = None) -> dict[str, Any]:
    """With `enabled_precisions` as the autocast that it asks for, and the network strongly typed.

    Every converter counts on TensorRT to compute in the dtypes that it is given.
    """
    settings = dict(settings)
    settings.pop("use_explicit_typing", None)
    given = settings.pop("enabled_precisions", None) or ()
    asked = set(map(_as_torch, given if isinstance(given, Iterable) else [given]))
    if halves := [dtype for dtype in _HALVES if dtype in asked]:
        if settings.get("enable_autocast") is False:
            raise UsageError(
                f"enabled_precisions asks for {halves[0]}, but enable_autocast is False. Leave out "
                "one of the two, or convert the model itself with model.half()."
            )
        settings["enable_autocast"] = True
        settings["autocast_low_precision_type"] = (
            settings.get("autocast_low_precision_type") or halves[0]
        )
    if (narrow := asked - {torch.float32, *_HALVES}) and not _is_quantized(model):
        raise UsageError(
            f"enabled_precisions cannot make an engine compute in {min(map(str, narrow))}. "
            "Quantize the model with ModelOpt or torchao, and leave enabled_precisions out: the "
            "engine then has the model's own precisions."
        )
    if settings.get("autocast_low_precision_type") and "enable_autocast" not in settings:
        raise UsageError("autocast_low_precision_type does nothing without enable_autocast=True.")
    return settings


def honour_precisions(stock: Callable[..., Any], *args: Any, **settings: Any) -> Any:
    """For `torch_tensorrt.compile`. Its backend for `torch.compile` never sees the model."""
    model = args[0] if args else settings.get("module")
    ir = settings.get("ir", args[1] if args[1:] and isinstance(args[1], str) else "default")
    if ir in ("ts", "torchscript", "fx") or isinstance(model, torch.jit.ScriptModule):
        return stock(*args, **settings)
    return stock(*args, **honoured(settings, model))


def _as_torch(dtype: Any) -> Any:
    try:
        return dtype if isinstance(dtype, torch.dtype) else dtype.to(torch.dtype)
    except (AttributeError, TypeError):
        raise UsageError(
            f"enabled_precisions and autocast take dtypes such as torch.half, not {dtype!r}."
        ) from None


def _is_quantized(model: object) -> bool:
    if isinstance(model, ExportedProgram | GraphModule):
        nodes = list(every_node(model.graph))
        tensors = [x for node in nodes for x in tensors_of(node)]
        if any(map(is_quantizer, nodes)):
            return True
    elif isinstance(model, torch.nn.Module):
        tensors = [*model.parameters(), *model.buffers()]
        if has_quantizers(model):
            return True
    else:
        return False
    return any(x.dtype in NARROW or type(x).__module__.startswith("torchao.") for x in tensors)
