"""Starts the `torchtrt-dyn` command.

It stands outside the package because importing that imports Torch-TensorRT, which may be missing,
and which writes half a screen of notices to stderr, some of them from C++.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def silenced() -> Iterator[None]:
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
        with silenced():
            from torchtrt_dyn.cli import commands
    except ImportError as error:
        print(f"torchtrt-dyn: {error}", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"ok": False, "error": str(error)}))
        return 2
    except KeyboardInterrupt:
        return 130
    return commands.main()
