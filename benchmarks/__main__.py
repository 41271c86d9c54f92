"""Stock beside the pack, in one run. It exits with 1 if a target is missed."""

import argparse
import json
import os
import platform
import sys
from pathlib import Path

import torch

from torchtrt_dyn import progress
from torchtrt_dyn._compat import torch_tensorrt, trt
from torchtrt_dyn.checking import display, files
from torchtrt_dyn.cli.commands import quiet

from . import building, decoding, host, precision, pretrained, routes, running, scale, steps, tables

PARTS = {
    part.__name__: part
    for part in (
        building.cases,
        building.folding,
        building.growth,
        building.models,
        pretrained.pretrained,
        routes.routes,
        scale.depth,
        scale.memory,
        scale.start,
        decoding.decoding,
        steps.steps,
        host.host,
        precision.precision,
        precision.half_models,
        running.bandwidth,
        running.latency,
        running.latency_of_cases,
        running.rivals,
    )
}
OF_MODELS = (
    "models",
    "pretrained",
    "half_models",
    "routes",
    "latency",
    "latency_of_cases",
    "rivals",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", type=str.lower, help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--only", default="", metavar="PATTERN", help="the models that match")
    parser.add_argument("--json", type=Path, default=Path("bench.json"), metavar="FILE")
    parser.add_argument("--docs", action="store_true", help="rewrite the tables in docs/tables")
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    if not options.json.parent.is_dir() or options.json.is_dir():
        parser.error(f"cannot write {str(options.json)!r}")

    setup, results = _setup(), {}
    display.show(setup)
    for name in options.parts or [name for name in PARTS if name != "latency_of_cases"]:
        with quiet(), progress.showing(also_in_a_log=True):
            results[name] = PARTS[name](progress.step, *[options.only] * (name in OF_MODELS))
        display.show(results[name])
        report = {"setup": setup} | {name: result.as_json() for name, result in results.items()}
        files.write_whole({options.json: json.dumps(report, indent=2).encode()})
        if options.docs:
            tables.write(name, results[name], setup)
    return int(not all(t.is_met for result in results.values() for t in result.targets))


def _setup() -> str:
    has_gpu = torch.cuda.is_available()
    return (
        f"Torch-TensorRT {torch_tensorrt.__version__}, TensorRT {trt.__version__}, "
        f"{os.cpu_count()} {platform.machine()} cores. Values come from "
        + (f"a GPU ({torch.cuda.get_device_name()})." if has_gpu else "the CPU evaluation.")
    )


sys.exit(main())
