"""Expanding a table of rows into tests."""

import itertools
import os
import random
import subprocess
import zlib
from pathlib import Path

import pytest
from parameterized import parameterized

from testbed.rows import CPU, DEVICE
from torchtrt_dyn._compat import MOVES_INT8_AND_FP8

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
IS_THOROUGH = "THOROUGH" in os.environ
BUILDS_QUANTIZED = DEVICE != CPU or MOVES_INT8_AND_FP8  # TensorRT-RTX 1.4 needs a GPU for that.


def _rank(row):
    return zlib.crc32(row.name.encode())


def sampled(rows):
    """The rows that also run in the slow modes: a sixteenth, never none. `./dev thorough` runs all.

    They are chosen by name, so a new row changes nothing for the others.
    """
    first = min(rows, key=_rank)
    return [row for row in rows if IS_THOROUGH or _rank(row) % 16 == 0 or row is first]


def _seed():
    """The commit, so that CI tries other rows each time. `SAMPLE_SEED` repeats a run."""
    done = subprocess.run("git rev-parse --short HEAD", shell=True, capture_output=True, cwd=ROOT)
    return os.environ.get("SAMPLE_SEED") or done.stdout.decode().strip() or "no commit"


SEED = _seed()


def drawn(rows, count):
    """Rows for this commit. `./dev thorough` runs all."""
    return list(rows) if IS_THOROUGH else random.Random(SEED).sample(list(rows), count)


def each(rows, *more):
    """Expand a test over rows, and over each further list of strings."""
    return _expand(itertools.product(rows, *more))


def each_sampling(rows, usual, slow):
    """Expand a test over rows in one mode, and over a sample of them in another."""
    return _expand([(row, usual) for row in rows] + [(row, slow) for row in sampled(rows)])


def in_every_mode(rows):
    """Expand a test over rows, all dynamic. A sample is also static, and through torch.compile."""
    combinations, chosen = [], {row.name for row in sampled(rows)}
    for row in rows:
        # The modes that differ for this row, each under its last name.
        modes = {tuple(row.letters(shapes)): shapes for shapes in ("batch", "static", "dynamic")}
        shapes = ["dynamic"] if row.dynamic_only else list(modes.values())
        if row.name not in chosen:
            shapes = [modes[tuple(row.letters("dynamic"))]]
        combinations += [(row, "export", mode) for mode in shapes]
        if row.name in chosen:
            combinations.append((row, "compile", "dynamic"))
    return _expand(combinations)


def _expand(combinations):
    def name(function, number, params):
        row, *rest = params.args
        return "_".join([function.__name__, parameterized.to_safe_name(row.name), *rest])

    return parameterized.expand(list(combinations), name_func=name)


thorough_only = pytest.mark.skipif(not IS_THOROUGH, reason="slow: `./dev thorough` runs it")
gpu_only = pytest.mark.skipif(DEVICE == CPU, reason="needs a GPU")
