"""Operators that are written in plain PyTorch. Importing this package registers them."""

from . import composites, copies, linear_algebra, pointwise, pytorchs, spectra  # noqa: F401
