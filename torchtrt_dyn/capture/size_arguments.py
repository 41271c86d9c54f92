"""PyTorch's functions that take only a plain number where a model may pass a size.

Each has a form here that keeps the size symbolic, or returns NotImplemented.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..decompositions.composites import one_hot
from ..decompositions.spectra import istft
from ..errors import UsageError
from ..graph import frames
from ..graph.nodes import is_dynamic
from ..intercepting import Args, Func, Intercepting, Kwargs, or_else
from . import pooling

SYMBOLIC_FORMS: dict[Func, Func] = {}


class TakingSizes(Intercepting):
    def intercept(self, func: Func, args: Args, kwargs: Kwargs) -> Any:
        return SYMBOLIC_FORMS.get(func, func)(*args, **kwargs)


def _form_of(*functions: Func) -> Callable[[Func], None]:
    def register(form: Func) -> None:
        SYMBOLIC_FORMS.update({stock: or_else(form, stock) for stock in functions})

    return register


_form_of(torch.istft)(istft)
for _rank in (1, 2, 3):
    for _name, _form in pooling.FORMS.items():
        _form_of(getattr(F, f"{_name}{_rank}d"))(partial(_form, _rank))


@_form_of(torch.linspace)
def _linspace(
    start: Any, end: Any, steps: Any, *, dtype: Any = None, device: Any = None, **options: Any
) -> Any:
    dtype = dtype or torch.get_default_dtype()
    if any(isinstance(x, complex) or (torch.is_tensor(x) and x.is_complex()) for x in (start, end)):
        dtype = dtype.to_complex()
    # A rounding error would change an integer by a whole step.
    if not (is_dynamic(steps) and (dtype.is_floating_point or dtype.is_complex)):
        return NotImplemented
    wide = torch.promote_types(dtype.to_real(), torch.float32)
    # As eager does, it counts from the nearer end. So whole steps give whole numbers.
    i, last = torch.arange(steps, device=device).to(wide), torch.sym_max(steps - 1, 1)
    step = (i.new_ones(()) * end - start) / last
    is_early = i < torch.sym_max(steps // 2, 1)
    spaced = torch.where(is_early, start + step * i, end - step * (last - i)).to(dtype)
    return spaced if options.get("out") is None else options["out"].copy_(spaced)


def _frequencies(is_real: bool, n: Any, d: Any = 1.0, *, dtype: Any = None, **options: Any) -> Any:
    if not is_dynamic([n, d]) or options.pop("out", None) is not None:
        return NotImplemented
    k = torch.arange(n // 2 + 1 if is_real else n, **options)
    k = k if is_real else torch.where(k < (n + 1) // 2, k, k - n)
    return k.to(dtype or torch.get_default_dtype()) / (n * d)


_form_of(torch.fft.fftfreq)(partial(_frequencies, False))
_form_of(torch.fft.rfftfreq)(partial(_frequencies, True))


@_form_of(F.one_hot)
def _one_hot(input: Tensor, num_classes: Any = -1) -> Any:
    return one_hot(input, num_classes) if isinstance(num_classes, torch.SymInt) else NotImplemented


@_form_of(F.scaled_dot_product_attention)
def _attention(*args: Any, scale: Any = None, **kwargs: Any) -> Any:
    if not isinstance(scale, torch.SymInt | torch.SymFloat):
        return NotImplemented
    query = args[0] if args else kwargs.pop("query")
    kwargs["scale"] = 1.0
    return F.scaled_dot_product_attention(query * scale, *args[1:], **kwargs)


@_form_of(Tensor.fill_diagonal_)
def _fill_diagonal(x: Tensor, fill_value: Any, wrap: bool = False) -> Any:
    if wrap or x.ndim != 2:
        return NotImplemented
    x.diagonal().fill_(fill_value)
    return x


def _draw(stock: Func, *args: Any, generator: Any = None, **kwargs: Any) -> Any:
    """The overload that has a generator takes only plain sizes, even if that is None."""
    if generator is None:
        return stock(*args, **kwargs)
    if not is_dynamic((args, kwargs)):
        return NotImplemented
    line = frames.location(frames.model_frame(list(frames.current())))
    raise UsageError(
        f"An engine cannot draw from a torch.Generator, as at {line}\n"
        "Leave out generator=, or pass the numbers as an input."
    )


for _stock in (torch.rand, torch.randn, torch.randint, torch.randperm):
    _form_of(_stock)(partial(_draw, _stock))
