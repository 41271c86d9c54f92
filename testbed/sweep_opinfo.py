"""Every OpInfo sample of every inference operator. It exits with 1 if an engine is wrong."""

import argparse
import json
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from torchtrt_dyn.cli.commands import quiet

from . import opinfo
from .speedups import speed_up_compiling

_BATCH = 12


def sweep(name, most):
    op, found = opinfo.inference_operators()[name], {}
    for dtype in opinfo.DTYPES:
        samples = opinfo.samples_of(op, dtype)
        samples = samples[:: -(-len(samples) // most) or 1] if most else samples
        for first in range(0, len(samples), _BATCH):
            batch = samples[first : first + _BATCH]
            found |= opinfo.outcomes(batch)
            # More samples of an operator that nothing converts would find no wrong tensor.
            if not first and all(
                found[s.name][0] not in (opinfo.CONVERTED, opinfo.WRONG) for s in batch
            ):
                break
    return found


def in_own_process(name, most):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        try:
            return process.submit(sweep, name, most).result()
        except BrokenProcessPool:
            return {name: ("raises", "the process died")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only operators that match")
    parser.add_argument("--most", type=int, help="samples for each operator and dtype")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--log", type=Path, default=Path("opinfo.jsonl"))
    options = parser.parse_args()
    names = [name for name in opinfo.inference_operators() if re.search(options.pattern, name)]
    speed_up_compiling()
    wrong = 0
    with quiet(), options.log.open("a") as log, ThreadPoolExecutor(options.jobs) as pool:
        for name, found in zip(
            names, pool.map(lambda n: in_own_process(n, options.most), names), strict=True
        ):
            print(json.dumps({name: found}), file=log, flush=True)
            wrong += sum(verdict == opinfo.WRONG for verdict, _ in found.values())
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
