"""The converters, a file per family. Importing this package registers them."""

from . import (  # noqa: F401
    antialias,
    arithmetic,
    conditions,
    factories,
    floats,
    pad,
    pooling,
    positions,
    reshaping,
    resize,
    roi_align,
    scatter,
    shuffle,
    slicing,
    sliding,
    tile,
    windows,
)
