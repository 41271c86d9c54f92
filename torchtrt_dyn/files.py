"""Reading a saved program, and writing a plan."""

import os
import tempfile
import zipfile
from pathlib import Path

import torch
from torch.export import ExportedProgram

from .errors import UsageError


def load_program(path: Path) -> ExportedProgram:
    """Loading can run code from the file, as unpickling does."""
    try:
        with path.open("rb") as file:
            if not file.read(1):
                raise ValueError("the file is empty")
            if not zipfile.is_zipfile(file) or not _holds_program(zipfile.ZipFile(file)):
                raise ValueError("it is not a program saved by torch.export.save")
            file.seek(0)
            return torch.export.load(file)
    except OSError as error:
        raise UsageError(f"Cannot read {str(path)!r}: {error.strerror or error}.") from error
    except Exception as error:  # A damaged archive fails in many ways.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UsageError(f"Cannot load {str(path)!r}: {cause}.") from error


def _holds_program(archive: zipfile.ZipFile) -> bool:
    return any(
        "/models/" in name or name.endswith("serialized_exported_program.json")
        for name in archive.namelist()
    )


def check_destination(path: Path, source: Path) -> None:
    """Refuse before the build what could only fail, or do harm, after it."""
    if path.is_dir():
        raise UsageError(f"Cannot write {str(path)!r}: it is a folder.")
    if not path.parent.is_dir():
        raise UsageError(f"Cannot write {str(path)!r}: its folder does not exist.")
    if path.exists() and (not path.is_file() or path.samefile(source)):
        raise UsageError(f"Cannot write {str(path)!r}: it is the model, or not a regular file.")


def write_whole(path: Path, content: bytes) -> None:
    """Afterwards `path` has all of `content`, or is as it was."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, "draft")
            draft.write_bytes(content)
            os.replace(draft, path)
    except OSError as error:
        raise UsageError(f"Cannot write {str(path)!r}: {error.strerror}.") from error
