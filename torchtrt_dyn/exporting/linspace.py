"""Keeping the count in `torch.linspace(-1, 1, w)` symbolic. ATen takes only a plain integer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class SpacingInExport(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is torch.linspace:
            given = dict(zip(("start", "end", "steps"), args, strict=False), **(kwargs or {}))
            dtype = given.get("dtype") or torch.get_default_dtype()
            # A rounding error would change an integer by a whole step.
            if isinstance(given["steps"], torch.SymInt) and dtype.is_floating_point:
                return _linspace(
                    given["start"], given["end"], given["steps"], dtype, given.get("device")
                )
        return func(*args, **(kwargs or {}))


def _linspace(start: Any, end: Any, steps: Any, dtype: torch.dtype, device: Any) -> torch.Tensor:
    wide = torch.promote_types(dtype, torch.float32)
    share = torch.arange(steps, device=device).to(wide) / torch.sym_max(steps - 1, 1)
    # This form hits both ends exactly.
    spaced: torch.Tensor = (1 - share) * start + share * end
    return spaced.to(dtype)
