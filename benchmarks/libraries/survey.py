"""One architecture by one route, and the record of all that were tried."""

import json
import re
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

import torchtrt_dyn
from testbed.cost import measuring
from testbed.zoo.model import Model
from torchtrt_dyn.errors import summary

from ..attempts import ONE_ENGINE, Attempt, attempt
from ..processes import end_after
from ..routes import by_onnx
from .architectures import NoTinyModelError, tiny
from .generation import RIGHT, WITH_NO_CACHE, by_from_pretrained

NO_MODEL = "no tiny model"


@dataclass
class Finding:
    name: str
    route: str
    verdict: str
    cause: str = ""
    kernels: int | None = None
    bytes: int | None = None
    seconds: int | None = None


def _figures(found: Attempt) -> dict[str, Any]:
    if found.verdict != ONE_ENGINE:
        return {"verdict": found.verdict}
    verdict = "one engine, with guards" if found.guards else ONE_ENGINE
    return {"verdict": verdict, "kernels": found.cost.kernels, "bytes": found.cost.activation_bytes}


def _by_pack(model: Model, eager: torch.nn.Module) -> dict[str, Any]:
    with measuring() as cost:
        report = torchtrt_dyn.check(eager, model.inputs(), equal=model.equal)
    causes = [f"{b.problem} {b.source or ''}" for b in report.blockers]
    causes += [outcome.detail for _, outcome in report.runs if outcome.verdict != "agrees"]
    if any(blocker.kind == "export" for blocker in report.blockers):
        return {"verdict": "does not export", "cause": causes[0]}
    return _figures(Attempt.of(report, cost)) | {"cause": next(iter(causes), "")}


def _by_stock(model: Model, eager: torch.nn.Module) -> dict[str, Any]:
    """It is given the pack's export, which fixes fewer sizes than its own."""
    return _figures(attempt(model.export(eager), eager, is_stock=True))


def _by_onnx(model: Model, eager: torch.nn.Module) -> dict[str, Any]:
    arrival = by_onnx(model, eager)
    if arrival.failure:
        return {"verdict": "wrong" if "wrong" in arrival.failure else "fails"}
    return {"verdict": ONE_ENGINE, "kernels": arrival.kernels, "bytes": arrival.bytes}


_PEERS = "stock", "ONNX"
ROUTES = {
    "pack": lambda name: _by_pack(*tiny(name)),
    "stock": lambda name: _by_stock(*tiny(name)),
    "ONNX": lambda name: _by_onnx(*tiny(name)),
    "real depth": lambda name: _by_pack(*tiny(name, keeps_depth=True)),
    "generation": by_from_pretrained,
}


def measure(name: str, route: str, most_seconds: int) -> Finding:
    end_after(most_seconds)
    start = time.process_time()
    try:
        figures = ROUTES[route](name)
    except NoTinyModelError as error:
        figures = {"verdict": NO_MODEL, "cause": str(error)}
    except Exception as error:
        figures = {"verdict": "fails", "cause": summary(error)}
    # With no folder of this machine, and on one line.
    cause = " ".join(re.sub(r"\S*-packages/", "", figures.pop("cause", "")).split())[:300]
    return Finding(name, route, **figures, cause=cause, seconds=round(time.process_time() - start))


class Record:
    """A line for each finding, written as it comes. The last for a name and a route counts."""

    def __init__(self, path: Path) -> None:
        self._path, self.findings = path, dict[tuple[str, str], Finding]()
        lines = path.read_text("utf-8").splitlines() if path.exists() else []
        for line in lines:
            if line.endswith("}"):  # An interrupted run may leave half a line.
                finding = Finding(**json.loads(line))
                self.findings[finding.name, finding.route] = finding

    def add(self, finding: Finding) -> None:
        self.findings[finding.name, finding.route] = finding
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps(asdict(finding))}")

    def table(self, listed: int) -> str:
        names = sorted({name for name, _ in self.findings})
        routes = [route for route in ROUTES if any(r == route for _, r in self.findings)]
        lines = [f"Of the {listed} architectures that the libraries list, {len(names)} were tried."]
        for route in routes:
            verdicts = [f.verdict for f in self.findings.values() if f.route == route]
            right = f"{verdicts.count(ONE_ENGINE)} are one right engine with no guard"
            if route == "generation":
                slow = verdicts.count(WITH_NO_CACHE)
                right = f"{verdicts.count(RIGHT) + slow} give eager's tokens, {slow} with no cache"
            tried = len(verdicts) - verdicts.count(NO_MODEL)
            lines.append(f"Route {route}: {right}, of the {tried} that have a tiny model.")
        lines += filter(None, (self._against(peer) for peer in routes if peer in _PEERS))
        rows = [["architecture", *routes, "cause"], ["---"] * (len(routes) + 2)]
        for name in names:
            found = [self.findings.get((name, route)) for route in routes]
            own = (f.cause for f in found if f and f.cause and f.route not in _PEERS)
            cause = next(own, "").replace("|", "\\|")
            rows.append([f"`{name}`", *map(_cell, found), cause])
        return "\n".join([*lines, "", *(f"| {' | '.join(row)} |" for row in rows), ""])

    def _against(self, peer: str) -> str | None:
        costs = {job: f.kernels for job, f in self.findings.items() if f.kernels}
        pairs = [
            (costs[name, "pack"], theirs)
            for (name, route), theirs in costs.items()
            if route == peer and (name, "pack") in costs
        ]
        if not pairs:
            return None
        share = sum(ours for ours, _ in pairs) / sum(theirs for _, theirs in pairs)
        more = sum(ours > theirs for ours, theirs in pairs)
        return (
            f"Over the {len(pairs)} that are also one engine by {peer}, the pack takes {share:.2f} "
            f"x its kernels. It has more kernels in {more}."
        )


def _cell(finding: Finding | None) -> str:
    if finding is None:
        return "not tried"
    return f"{finding.verdict}, {finding.kernels} kernels" if finding.kernels else finding.verdict
