"""The configuration with which Triton Inference Server serves a plan."""

import json
from collections.abc import Sequence

from ..errors import UsageError
from .plans import Binding

_TYPES = {"float32": "FP32", "float16": "FP16", "bfloat16": "BF16"}
_TYPES |= {name: name.upper() for name in ("bool", "uint8", "int8", "int32", "int64")}


def configuration(inputs: Sequence[Binding], outputs: Sequence[Binding], largest_batch: int) -> str:
    """With a `largest_batch` of 0, Triton does no batching of its own."""
    lines = ['platform: "tensorrt_plan"', f"max_batch_size: {largest_batch}"]
    for role, bindings in (("input", inputs), ("output", outputs)):
        lines += (_tensor(role, x, bool(largest_batch)) for x in bindings)
    lines += ["dynamic_batching { }"] * bool(largest_batch)
    if (count := max((len(x.profiles or ()) for x in inputs), default=1)) > 1:
        profiles = json.dumps(list(map(str, range(count))))
        lines.append(f"instance_group {{ kind: KIND_GPU profile: {profiles} }}")
    return "\n".join([*lines, ""])


def _tensor(role: str, x: Binding, is_batched: bool) -> str:
    if x.dtype not in _TYPES:
        raise UsageError(f"Triton has no type for the {role} {x.name}, which is {x.dtype}.")
    if not x.shape or 0 in x.shape:
        raise UsageError(
            f"Triton takes no tensor of the shape {x.shape}, which the {role} {x.name} has. "
            "Give a scalar an axis of length 1, and leave an empty tensor out."
        )
    fields = [
        f"name: {json.dumps(x.name, ensure_ascii=False)}",
        f"data_type: TYPE_{_TYPES[x.dtype]}",
    ]
    # Triton leaves the batch out. Where that is the only axis, clients send one more, of length 1.
    dims = x.shape[is_batched:]
    fields += [f"dims: {dims}"] if dims else ["dims: [1]", "reshape { shape: [] }"]
    fields += ["is_shape_tensor: true"] * x.is_shape_tensor
    return f"{role} {{ {' '.join(fields)} }}"
