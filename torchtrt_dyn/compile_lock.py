"""The lock that is held while PyTorch or Torch-TensorRT is patched for a while.

Patches that overlapped would be undone in the wrong order, and one would stay for good. The lock
is Dynamo's own, because `torch.compile` already holds it when it asks for an engine.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ._compat import DYNAMO_LOCK


@contextmanager
def compile_lock() -> Iterator[None]:
    """For a block or a whole function. It is reentrant."""
    with DYNAMO_LOCK:
        yield
