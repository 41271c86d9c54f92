"""Whether an engine's outputs are eager PyTorch's."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch

from .._compat import pytree


class Verdict(str, Enum):
    AGREES = "agrees"
    DIFFERS = "differs"
    REFUSED = "refused"
    INVALID = "invalid size"  # Eager and the engine both raise.
    NOT_VERIFIED = "not verified"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str


def tolerance(dtypes: set[torch.dtype], device: torch.device) -> float:
    """The error allowed, as a fraction of an output's largest value, given a model's dtypes."""
    if torch.bfloat16 in dtypes:
        return 5e-2
    # On a GPU, float32 convolutions and matrix products round to TF32, which is as fine as fp16.
    return 1e-2 if torch.float16 in dtypes or device.type == "cuda" else 1e-4


def compare(actual: Any, expected: Any, allowed: float) -> Outcome:
    ours, eagers = (
        [torch.as_tensor(x).cpu() for x in pytree.tree_leaves(outputs) if _is_numeric(x)]
        for outputs in (actual, expected)
    )
    if len(ours) != len(eagers):
        return Outcome(Verdict.DIFFERS, f"{len(ours)} outputs, where eager has {len(eagers)}")
    worst = 0.0
    for index, (got, want) in enumerate(zip(ours, eagers, strict=True)):
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            detail = f"output {index} is {_kind(got)}, where eager's is {_kind(want)}"
            return Outcome(Verdict.DIFFERS, detail)
        if want.numel() and (want != want).all():
            return Outcome(Verdict.NOT_VERIFIED, f"eager's output {index} is all NaN")
        if not (want.is_floating_point() or want.is_complex()):
            if wrong := int((got != want).sum()):
                detail = f"output {index} has {wrong} of {want.numel()} values wrong"
                return Outcome(Verdict.DIFFERS, detail)
        elif (error := _relative_error(got, want)) > allowed:
            detail = f"output {index} is off by {error:.1e} of its largest value"
            return Outcome(Verdict.DIFFERS, detail)
        else:
            worst = max(worst, error)
    return Outcome(Verdict.AGREES, f"relative error {worst:.1e}" if worst else "exactly")


def _is_numeric(x: object) -> bool:
    return isinstance(x, torch.Tensor | int | float)


def _kind(x: torch.Tensor) -> str:
    return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"


def _relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    got, want = ((torch.view_as_real(x) if x.is_complex() else x).double() for x in (got, want))
    differs = (got != want) & ~(got.isnan() & want.isnan())
    if not differs.any():
        return 0.0
    # Masks such as -inf or finfo.min must not set the scale.
    scale = want.abs().where(want.abs() < 1e30, 0).max()
    return float(((got - want)[differs].abs() / scale).nan_to_num(torch.inf, torch.inf).max())
