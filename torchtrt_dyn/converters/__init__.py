"""The converters, a file per family. Importing this package registers them."""

from . import (  # noqa: F401
    arithmetic,
    conditions,
    factories,
    floats,
    pad,
    pooling,
    reshaping,
    resize,
    scatter,
    shuffle,
    slicing,
    tile,
    windows,
)
