"""A trace must not leave its fake tensors in a cache outside the model, for eager to find."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from .._compat import FakeTensor
from .builtins import modules_behind

_MEMOIZED = type(cache(len))


@contextmanager
def forgetting_fakes(model: torch.nn.Module) -> Iterator[None]:
    """In the modules behind the model, and in its classes."""
    kinds = {kind for module in model.modules() for kind in type(module).__mro__}
    scopes: list[tuple[Any, Any]] = [(kind, vars(kind)) for kind in kinds]
    scopes += [(None, names) for group in modules_behind(model) for names in group.values()]
    before = [dict(names) for _, names in scopes]
    held = (x.__func__ if type(x) is staticmethod else x for old in before for x in old.values())
    sizes = {x: x.cache_info().misses for x in held if type(x) is _MEMOIZED}
    try:
        yield
    finally:
        for function in (f for f, misses in sizes.items() if f.cache_info().misses != misses):
            function.cache_clear()
        for (kind, names), old in zip(scopes, before, strict=True):
            for name, value in list(names.items()):
                if _is_fake(value):
                    setattr(kind, name, old.get(name)) if kind else names.update(
                        {name: old.get(name)}
                    )
                for key in [k for k in value if _is_fake(value[k])] if type(value) is dict else ():
                    del value[key]


def _is_fake(value: object) -> bool:
    return type(value) is FakeTensor or (type(value) is tuple and any(map(_is_fake, value)))
