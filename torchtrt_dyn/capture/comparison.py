"""Whether an engine's outputs are eager PyTorch's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise
from typing import Any

import torch

from .._compat import pytree

_PIECE = 2**22
_LEAST_MASK, _GAP = 1e3, 2**7
WITHIN_ROUNDING = "as closely as eager's own rounding allows"
_NOISE_MARGIN, _CHANNEL_MARGIN = 4, 2
_LEAST_HALF = 2**-24  # Below 6e-5, float16 counts in steps of this, and loses its digits.
_LEAST_FOR_A_SCALE, _MOST_FOR_CHANNELS = 8, 2**24

ALL_NAN = "is all NaN"


class Verdict(str, Enum):
    AGREES = "agrees"
    DIFFERS = "differs"
    REFUSED = "refused"
    INVALID = "invalid size"  # Eager and the engine both raise.
    NOT_VERIFIED = "not verified"
    SKIPPED = "skipped"  # These values show nothing about the engine, and there are samples.


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str


def tensors_in(outputs: Any) -> list[torch.Tensor]:
    leaves = (x for x in pytree.tree_leaves(outputs) if isinstance(x, torch.Tensor | int | float))
    return [torch.as_tensor(x, device="cpu") for x in leaves]


def compare(
    actual: Any,
    expected: Any,
    allowed: float,
    nearby: Sequence[Any] = (),
    is_coarse: bool = False,
    last_names: Sequence[str] = (),
) -> Outcome:
    """`nearby` are eager's outputs for inputs that differ by rounding. They show what it can do."""
    ours, eagers, others = tensors_in(actual), tensors_in(expected), list(map(tensors_in, nearby))
    if len(ours) != len(eagers):
        return Outcome(Verdict.DIFFERS, f"{len(ours)} outputs, where eager has {len(eagers)}")
    names = [*(f"output {i}" for i in range(len(ours) - len(last_names))), *last_names]
    worst = 0.0
    for index, (name, got, want) in enumerate(zip(names, ours, eagers, strict=True)):
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            detail = f"{name} is {_kind(got)}, where eager's is {_kind(want)}"
            return Outcome(Verdict.DIFFERS, detail)
        if want.numel() and all(part.isnan().all() for part in _parts(want)):
            return Outcome(Verdict.NOT_VERIFIED, f"eager's {name} {ALL_NAN}")
        alike = [other[index] for other in others if other[index].shape == want.shape]
        if not (want.is_floating_point() or want.is_complex()):
            is_wrong = got != want
            for other in alike:
                is_wrong &= got != other
            if wrong := int(is_wrong.sum()):
                detail = f"{name} has {wrong} of {want.numel()} values wrong"
                return Outcome(Verdict.DIFFERS, detail)
            continue
        if is_coarse and want.dtype == torch.float16:
            got = want.where((got - want).abs() <= _NOISE_MARGIN * _LEAST_HALF, got)
        error = _relative_error(got, want, alike)
        if error > allowed and not (is_coarse and _is_as_noisy(got, want, alike)):
            return Outcome(Verdict.DIFFERS, f"{name} is off by {error:.1e} of its largest value")
        if channel := _wrong_channel(got, want, alike, allowed):
            return Outcome(Verdict.DIFFERS, f"{name}{channel}")
        worst = max(worst, error)
    detail = f"relative error {worst:.1e}" if worst else "exactly"
    return Outcome(Verdict.AGREES, WITHIN_ROUNDING if nearby else detail)


def _is_as_noisy(got: torch.Tensor, want: torch.Tensor, alike: list[torch.Tensor]) -> bool:
    """Coarse rounding strikes at other elements in each run. A fault shows in the mean."""

    def spread(x: torch.Tensor) -> torch.Tensor:
        errors = [
            (ours - eagers).abs().nan_to_num(torch.inf).where(ours != eagers, 0)
            for ours, eagers in zip(_parts(x), _parts(want), strict=True)
        ]
        tops, sums = (torch.stack([f(part) for part in errors]) for f in (torch.amax, torch.sum))
        return torch.stack([tops.max(), sums.sum()])

    noise = [found for found in map(spread, alike) if found.isfinite().all()]
    return bool(noise) and bool((spread(got) <= 2 * torch.stack(noise).amax(0)).all())


def _wrong_channel(
    got: torch.Tensor, want: torch.Tensor, alike: list[torch.Tensor], allowed: float
) -> str | None:
    """Scores beside boxes must be right on their own scale. Any axis may hold the channels."""
    if want.is_complex() or want.ndim < 2 or not 0 < want.numel() <= _MOST_FOR_CHANNELS:
        return None
    eagers = want.float()
    error, *noises = ((x.float() - eagers).abs_().nan_to_num_(0, 0) for x in (got, *alike))
    sizes = eagers.abs().nan_to_num_(0, 0)
    for axis in range(want.ndim) if error.any() else ():
        others = [other for other in range(want.ndim) if other != axis]
        scale, worst = sizes.amax(others), error.amax(others)
        is_wrong = (worst > _CHANNEL_MARGIN * allowed * scale) & (
            sizes.count_nonzero(others) >= _LEAST_FOR_A_SCALE
        )
        for noise in noises:
            is_wrong &= worst > _NOISE_MARGIN * noise.amax(others)
        if is_wrong.any():
            shares = (worst / scale).where(is_wrong, 0)
            place = ":, " * axis + str(int(shares.argmax()))
            return f"[{place}] is off by {shares.max():.1e} of that channel's largest value"
    return None


def _kind(x: torch.Tensor) -> str:
    return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"


def _parts(x: torch.Tensor) -> Iterator[torch.Tensor]:
    """Pieces of real numbers, so that comparing takes little memory."""
    flat = (torch.view_as_real(x.resolve_conj()) if x.is_complex() else x).flatten()
    wide = torch.float64 if flat.dtype == torch.float64 else torch.float32
    return (part.to(wide) for part in flat.split(_PIECE))


def scale_of(x: torch.Tensor) -> float:
    """The largest magnitude, leaving out masks: large values that lie far above all others."""
    tops = torch.zeros(2**12, dtype=torch.float64, device="cpu")  # For each power of two.
    for part in _parts(x):
        sizes = part.abs().nan_to_num_(0, 0).double()
        tops.scatter_reduce_(0, sizes.frexp().exponent.long() + 2**11, sizes, "amax")
    found = [0.0, *(top for top in tops.tolist() if top)]
    for below, above in pairwise(found):
        # A mask on nothing but zeros has to be larger to be taken for one.
        if above >= _LEAST_MASK and above > _GAP * (below or _LEAST_MASK**2):
            return below
    return found[-1]


def _relative_error(got: torch.Tensor, want: torch.Tensor, alike: list[torch.Tensor]) -> float:
    worst, scale = 0.0, None
    for ours, eagers, *others in zip(*map(_parts, (got, want, *alike)), strict=True):
        differs = (ours != eagers) & ~(ours.isnan() & eagers.isnan())
        if not differs.any():
            continue
        scale = scale_of(want) if scale is None else scale
        error = (ours - eagers).abs()
        if others:
            noise = (torch.stack(others) - eagers).abs().nan_to_num(0, 0).amax(0)
            differs &= ~(error <= _NOISE_MARGIN * noise.clamp(min=noise.median()))
        shares = (error / eagers.abs().clamp(min=scale)).nan_to_num(torch.inf, torch.inf)
        worst = max(worst, float(shares.where(differs, 0).max()))
    return worst


def magnified_rounding(actual: Any, expected: Any, allowed: float, nearby: Sequence[Any]) -> float:
    """How far rounding alone moves eager's outputs, if that explains each difference. Else 0.

    A deep model can turn one other rounding into errors at any elements. Nothing is verified then.
    """
    worst = 0.0
    sides = map(tensors_in, (actual, expected, *nearby))
    for got, want, *others in zip(*sides, strict=False):
        alike = [x for x in others if x.shape == want.shape]
        if compare(got, want, allowed, alike).verdict is Verdict.AGREES:
            continue
        if (got.shape, got.dtype) != (want.shape, want.dtype) or not want.is_floating_point():
            return 0
        noise = max((_relative_error(x, want, []) for x in alike), default=0)
        if not (
            allowed < noise < torch.inf and _relative_error(got, want, []) <= _NOISE_MARGIN * noise
        ):
            return 0
        worst = max(worst, noise)
    return worst
