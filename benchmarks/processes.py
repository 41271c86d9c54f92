"""Taking each measurement in a process of its own, so that none profits from another's caches."""

import contextvars
import multiprocessing
import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import torch

from testbed.rows import CPU, DEVICE

Job = tuple[str, str]  # A model's name, and who takes it.

_MOST_SECONDS = 450


def in_own_processes(
    measure: Callable[[str, str], Any],
    jobs: Sequence[Job],
    on_step: Callable[[str], None],
    on_result: Callable[[Job, Any], None] = lambda job, result: None,
) -> dict[Job, Any]:
    """A core for each, and None for one that dies. On a GPU they run here: CUDA takes no fork."""

    context = contextvars.copy_context()

    def run(job: Job) -> Any:
        context.copy().run(on_step, ": ".join(job))
        on_result(job, result := apart(job))
        return result

    def apart(job: Job) -> Any:
        if DEVICE != CPU:
            return measure(*job)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            try:
                return process.submit(_within_limit, measure, job).result()
            except BrokenProcessPool:
                return None

    torch.set_num_threads(1)
    cores = int(os.environ.get("JOBS", os.cpu_count() or 1)) if DEVICE == CPU else 1
    with ThreadPoolExecutor(cores) as pool:
        return dict(zip(jobs, pool.map(run, jobs), strict=True))


def _within_limit(measure: Callable[[str, str], Any], job: Job) -> Any:
    end_after(_MOST_SECONDS)
    return measure(*job)


def end_after(seconds: int) -> None:
    """Have a measurement's own process die if it takes longer."""
    if multiprocessing.parent_process():
        signal.alarm(seconds)
