"""Measuring each model in a process of its own, so that none profits from another's caches."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import torch

from testbed.rows import CPU, DEVICE


def in_own_processes(
    measure: Callable[[str], Any], names: Sequence[str], on_step: Callable[[str], None]
) -> Iterator[Any]:
    """A core for each. On a GPU they run in this process, because CUDA does not survive a fork."""

    def run(name: str) -> Any:
        on_step(name)
        if DEVICE != CPU:
            return measure(name)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            return process.submit(measure, name).result()

    torch.set_num_threads(1)
    jobs = int(os.environ.get("JOBS", os.cpu_count() or 1)) if DEVICE == CPU else 1
    with ThreadPoolExecutor(jobs) as pool:
        yield from pool.map(run, names)
