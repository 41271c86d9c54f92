"""Writing a file whole, or not at all."""

import os
import signal
import tempfile
from pathlib import Path

from ..errors import UsageError
from .signals import raising_on


def check_destination(path: Path, source: Path | None = None) -> None:
    """Refuse before the build what could only fail, or do harm, after it."""
    if path.is_dir():
        raise UsageError(f"Cannot write {str(path)!r}: it is a folder.")
    if not path.parent.is_dir():
        raise UsageError(f"Cannot write {str(path)!r}: its folder does not exist.")
    if path.exists() and (not path.is_file() or (source and path.samefile(source))):
        raise UsageError(f"Cannot write {str(path)!r}: it is the model, or not a regular file.")


def write_whole(path: Path, content: bytes) -> None:
    """Afterwards `path` has all of `content`, or is as it was."""
    try:
        with (
            raising_on(signal.SIGTERM, SystemExit(128 + signal.SIGTERM)),
            tempfile.TemporaryDirectory(dir=path.parent) as folder,
        ):
            draft = Path(folder, "draft")
            draft.write_bytes(content)
            os.replace(draft, path)
    except OSError as error:
        raise UsageError(f"Cannot write {str(path)!r}: {error.strerror}.") from error
