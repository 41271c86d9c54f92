"""What each TensorRT layer computes, in PyTorch on the CPU. A file per family."""

from . import arithmetic, indexing, movement, neural, resampling
from .base import EVALUATORS

__all__ = ["EVALUATORS", "arithmetic", "indexing", "movement", "neural", "resampling"]
