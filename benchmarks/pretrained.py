"""Pretrained models at their full size, from samples alone to a verified plan."""

import re
import time
from typing import Any

import torch

import torchtrt_dyn

from .building import Progress
from .processes import in_own_processes
from .results import Result, Target


@torch.no_grad()
def _checked(name: str, _: str) -> dict[str, Any]:
    from testbed.pretrained import PRETRAINED

    torch.manual_seed(0)
    (model, samples), start = PRETRAINED[name](), time.perf_counter()
    report = torchtrt_dyn.check(model, samples=samples)
    faults = [*report.blockers, *(o.detail for _, o in report.runs if o.verdict != "agrees")]
    return {
        "verified": report.ok,
        "seconds": time.perf_counter() - start,
        "plan MB": round(sum(map(len, report.plans)) / 1e6),
        "weights MB": round(report.built.weight_bytes / 1e6),
        "cause": "" if report.ok else str(faults[0]),
    }


def pretrained(on_step: Progress, pattern: str = "") -> Result:
    from testbed.pretrained import PRETRAINED  # Only some parts need the model libraries.

    names = [name for name in PRETRAINED if re.search(pattern, name, re.IGNORECASE)]
    found = in_own_processes(_checked, [(name, "check") for name in names], on_step)
    died = dict.fromkeys(["verified", "seconds", "plan MB", "weights MB"]) | {"cause": "it dies"}
    rows = [{"name": name} | (row or died) for (name, _), row in found.items()]
    misses = sum(not row["verified"] for row in rows)
    return Result("Pretrained models", rows, [Target("with no verified plan", misses, 0)])
