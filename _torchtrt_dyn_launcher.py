"""Starts the `torchtrt-dyn` command.

It stands outside the package because importing that imports Torch-TensorRT, which may be missing,
and which writes half a screen of notices to stderr, some of them from C++.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def _stderr_discarded() -> Iterator[None]:
    stderr = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(stderr, 2)
        os.close(stderr)


def main() -> int:
    try:
        with _stderr_discarded():
            from torchtrt_dyn.cli import commands
    except ImportError as error:
        print(f"torchtrt-dyn: {error}", file=sys.stderr)
        return 2
    return commands.main()
