"""Take each architecture of the libraries to an engine. A run goes on where the last stopped."""

import argparse
import re
import sys
from functools import partial
from pathlib import Path

import diffusers
import timm
import transformers

from torchtrt_dyn._compat import torch_tensorrt, trt
from torchtrt_dyn.checking.files import write_whole
from torchtrt_dyn.cli.commands import quiet
from torchtrt_dyn.runtime.gpus import default_device

from ..processes import Job, in_own_processes
from .architectures import names
from .generation import generating
from .survey import NO_MODEL, ROUTES, Finding, Record, measure

_PAGE = Path(__file__).parents[2] / "docs" / "tables" / "libraries.md"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.libraries", description=__doc__)
    parser.add_argument("--only", default="", metavar="PATTERN", help="the names that match")
    parser.add_argument("--first", type=int, metavar="N", help="the first N for each route")
    parser.add_argument("--routes", nargs="+", choices=list(ROUTES), default=list(ROUTES))
    parser.add_argument("--again", action="store_true", help="also try what the record has")
    parser.add_argument("--seconds", type=int, default=300, help="the limit for each attempt")
    parser.add_argument("--record", type=Path, default=Path("libraries.jsonl"), metavar="FILE")
    parser.add_argument("--docs", action="store_true", help=f"rewrite docs/tables/{_PAGE.name}")
    options = parser.parse_args()
    if not options.record.parent.is_dir() or options.record.is_dir():
        parser.error(f"cannot write {str(options.record)!r}")
    record, listed = Record(options.record), names()
    if not (chosen := [name for name in listed if re.search(options.only, name)]):
        parser.error(f"no architecture matches {options.only!r}")

    def note(job: Job, finding: Finding | None) -> None:
        record.add(finding := finding or Finding(*job, "dies, or does not finish"))
        print(*filter(None, vars(finding).values()), sep="  ", flush=True)

    fitting = {"generation": [name for name in chosen if name in generating()]}
    jobs = [
        (x, route) for route in options.routes for x in fitting.get(route, chosen)[: options.first]
    ]
    jobs = [job for job in jobs if options.again or job not in record.findings]
    with quiet():
        attempts = partial(measure, most_seconds=options.seconds)
        in_own_processes(attempts, jobs, lambda step: None, note)

    table = record.table(len(listed))
    print(table.partition("\n\n")[0])
    if options.docs:
        write_whole({_PAGE: f"{_heading()}\n\n{table}".encode()})
    ours = [f.verdict for f in record.findings.values() if f.route == "pack"]
    tried = [verdict for verdict in ours if verdict != NO_MODEL]
    return int("wrong" in tried or tried.count("one engine") < 0.95 * len(tried))


def _heading() -> str:
    versions = ", ".join(f"{m.__name__} {m.__version__}" for m in (transformers, timm, diffusers))
    values = "a GPU" if default_device().type == "cuda" else "the CPU evaluation"
    return (
        "# Architectures\n\nMade by `./dev libraries -- --docs`. "
        "[Library models](../libraries.md#looking-up-a-model) has the method.\n"
        f"{versions}, Torch-TensorRT {torch_tensorrt.__version__}, TensorRT {trt.__version__}. "
        f"Values come from {values}."
    )


if __name__ == "__main__":
    sys.exit(main())
