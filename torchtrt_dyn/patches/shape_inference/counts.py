"""Shape inference for a size that depends on values, in an operator of another library."""

from contextlib import AbstractContextManager
from unittest.mock import patch

from ..._compat import FakeImplCtx


def counting_from_zero() -> AbstractContextManager[object]:
    """torchvision declares that `nms` keeps at least 2 boxes, by a default that it does not set."""
    return patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size)
