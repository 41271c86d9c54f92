"""Writing files whole, or not at all."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..errors import UsageError
from ..signals import raising_on


def check_destination(path: Path, source: Path | None = None) -> None:
    """Refuse before the build what could only fail, or do harm, after it."""
    with _explaining(path):
        if path.is_dir():
            raise UsageError(f"Cannot write {str(path)!r}: it is a folder.")
        if path.exists() and (not path.is_file() or (source and path.samefile(source))):
            raise UsageError(f"Cannot write {str(path)!r}: it is the model, or not a regular file.")
        if path.exists() and not os.access(path, os.W_OK):
            raise UsageError(f"Cannot write {str(path)!r}: it is read-only.")
        _check_parent(path)


def check_new_folder(path: Path) -> None:
    with _explaining(path):
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise UsageError(f"Cannot write {str(path)!r}: it exists, and is no empty folder.")
        _check_parent(_first_missing(path))


def _check_parent(path: Path) -> None:
    if not _followed(path).parent.is_dir():
        raise UsageError(f"Cannot write {str(path)!r}: its folder does not exist.")
    with _draft_beside(path):
        pass


def write_whole(contents: Mapping[Path, bytes]) -> None:
    """Afterwards each file has all of its content, or each is as it was."""
    with ExitStack() as stack:
        drafts = {path: stack.enter_context(_draft_beside(path)) for path in contents}
        for path, draft in drafts.items():
            with _explaining(path):
                draft.write_bytes(contents[path])
                if path.exists():
                    shutil.copymode(path, draft)
        for path, draft in drafts.items():
            os.replace(draft, _followed(path))


def write_folder(path: Path, contents: Mapping[str, bytes]) -> None:
    with writing_folder(path) as folder:
        for name, content in contents.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)


@contextmanager
def writing_folder(path: Path, replaces: bool = False) -> Iterator[Path]:
    """A draft, which takes the place of `path` at the end. Missing parents come with it."""
    top = _first_missing(path)
    with _draft_beside(top) as draft:
        (folder := draft / _followed(path).relative_to(top)).mkdir(parents=True)
        yield folder
        old = draft.with_name("old")
        try:
            if replaces:
                os.replace(top, old)
            os.replace(draft, top)
        finally:
            if old.exists() and not top.exists():
                os.replace(old, top)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"The destination must be a path, not a {type(path).__name__}.")
    return Path(path).expanduser()


def _first_missing(path: Path) -> Path:
    path = _followed(path)
    return next((parent for parent in path.parents[::-1] if not parent.exists()), path)


def _followed(path: Path) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def _draft_beside(path: Path) -> Iterator[Path]:
    with (
        _explaining(path),
        raising_on(signal.SIGTERM, SystemExit(128 + signal.SIGTERM)),
        tempfile.TemporaryDirectory(dir=_followed(path).parent) as folder,
    ):
        yield Path(folder, "draft")


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write {str(path)!r}: {error.strerror}.") from error
