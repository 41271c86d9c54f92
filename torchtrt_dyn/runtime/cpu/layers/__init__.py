"""What each TensorRT layer computes, in PyTorch on the CPU. A file per family."""

from importlib import import_module
from pkgutil import iter_modules

from .base import EVALUATORS

__all__ = ["EVALUATORS"]

for _family in iter_modules(__path__):
    import_module(f".{_family.name}", __name__)
