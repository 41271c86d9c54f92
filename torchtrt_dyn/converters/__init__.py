"""The converters, a file per family. Importing this package registers them."""

from . import (  # noqa: F401
    antialias,
    arithmetic,
    conditions,
    convolution,
    factories,
    floats,
    pad,
    pooling,
    reshaping,
    resize,
    roi_align,
    scans,
    scatter,
    shuffle,
    slicing,
    tile,
    windows,
)
