"""Keeping a count symbolic where ATen takes only a plain integer: as in `linspace`."""

from typing import Any

import torch

from ..decompositions.spectra import istft
from ..errors import UsageError
from ..graph import frames
from ..graph.nodes import is_dynamic
from ..intercepting import Args, Func, Intercepting, Kwargs


class CountingInExport(Intercepting):
    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        if func in (torch.rand, torch.randn, torch.randint, torch.randperm):
            kwargs = _for_dynamic_sizes(args, kwargs)
        if func is torch.istft:
            func = istft_of_any_length
        if func is torch.linspace:
            given = dict(zip(("start", "end", "steps"), args, strict=False), **kwargs)
            dtype = given.get("dtype") or torch.get_default_dtype()
            ends = given["start"], given["end"]
            if any(isinstance(x, complex) or (torch.is_tensor(x) and x.is_complex()) for x in ends):
                dtype = dtype.to_complex()
            # A rounding error would change an integer by a whole step.
            is_exact = not (dtype.is_floating_point or dtype.is_complex)
            if isinstance(given["steps"], torch.SymInt) and not is_exact:
                spaced = _linspace(*ends, given["steps"], dtype, given.get("device"))
                return spaced if given.get("out") is None else given["out"].copy_(spaced)
        return func(*args, **kwargs)


def _for_dynamic_sizes(args: Args, kwargs: Kwargs) -> Kwargs:
    """The form of a random operator that takes a generator takes only plain sizes."""
    if kwargs.get("generator") is None:
        return {name: x for name, x in kwargs.items() if name != "generator"}
    if is_dynamic((args, kwargs)):
        line = frames.location(frames.model_frame(list(frames.current())))
        raise UsageError(
            f"An engine cannot draw from a torch.Generator, as at {line}\n"
            "Leave out generator=, or pass the numbers as an input."
        )
    return kwargs


def _linspace(start: Any, end: Any, steps: Any, dtype: torch.dtype, device: Any) -> torch.Tensor:
    wide = torch.promote_types(dtype.to_real(), torch.float32)
    share = torch.arange(steps, device=device).to(wide) / torch.sym_max(steps - 1, 1)
    # This form hits both ends exactly.
    spaced: torch.Tensor = (1 - share) * start + share * end
    return spaced.to(dtype)


def istft_of_any_length(*args: Any, **kwargs: Any) -> Any:
    signal = istft(*args, **kwargs)
    return torch.istft(*args, **kwargs) if signal is NotImplemented else signal
