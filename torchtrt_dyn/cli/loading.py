"""Reading a saved program."""

import zipfile
from pathlib import Path

import torch
from torch.export import ExportedProgram

from ..errors import UsageError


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
