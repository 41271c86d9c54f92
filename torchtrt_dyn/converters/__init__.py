"""The converters, a file per family. Importing this package registers them."""

from . import arithmetic, pad, shuffle, tile

__all__ = ["arithmetic", "pad", "shuffle", "tile"]
