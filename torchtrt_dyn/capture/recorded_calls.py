"""Gathering the calls that a pipeline makes of a module, as samples."""

import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from ..errors import UsageError
from .adapters.caches import register_caches
from .calls import Call

_MOST_OF_A_KIND = 3


@contextmanager
def recording(module: Any) -> Iterator[list[Call]]:
    """Gather the calls of a module, or of one of its methods, as `samples` for `check`.

    Each is copied before it runs. Of the calls with the same shapes, the first three are kept.

    Example:
        >>> layer = torch.nn.Linear(4, 2)
        >>> with torchtrt_dyn.recording(layer) as samples:
        ...     results = [layer(torch.rand(n, 4)) for n in (1, 8)]
        >>> torchtrt_dyn.check(layer, samples=samples).ok
        True
    """
    is_method = inspect.ismethod(module)
    owner, name = (module.__self__, module.__name__) if is_method else (module, "forward")
    if not isinstance(owner, torch.nn.Module):
        raise UsageError(f"recording takes a module or its method, not a {type(module).__name__}.")
    register_caches()
    stock, samples, seen = getattr(owner, name), list[Call](), Counter[str]()

    def record(*args: Any, **kwargs: Any) -> Any:
        call = Call(args, kwargs)
        seen[kind := repr([x.shape if torch.is_tensor(x) else x for x in call.leaves])] += 1
        if seen[kind] <= _MOST_OF_A_KIND:
            leaves = (x.detach().clone() if torch.is_tensor(x) else x for x in call.leaves)
            samples.append(call.with_leaves(leaves))
        return stock(*args, **kwargs)

    vars(record)["__signature__"] = inspect.signature(stock)  # `generate` reads it.
    with patch.object(owner, name, record):
        yield samples
