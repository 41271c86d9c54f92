"""One model through stock and through the pack: what became of it, and what its engine costs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch.export import ExportedProgram

import torchtrt_dyn
from testbed.cost import Cost, measuring
from testbed.rows import Case, Function, export
from torchtrt_dyn.capture.comparison import Verdict
from torchtrt_dyn.checking.check import check_program
from torchtrt_dyn.checking.report import Report

ONE_ENGINE = "one engine"


@dataclass
class Attempt:
    verdict: str
    guards: int
    cost: Cost

    @classmethod
    def of(cls, report: Report, cost: Cost) -> "Attempt":
        kinds = {blocker.kind for blocker in report.blockers}
        findings = {
            "crashes": kinds & {"crash", "build"},
            "wrong": Verdict.DIFFERS in report.verdicts,
            "splits": "operator" in kinds or len(report.plans) != 1,
            "refuses a size": Verdict.REFUSED in report.verdicts,
            "not verified": report.verdicts != {Verdict.AGREES},
        }
        verdict = next((name for name, is_found in findings.items() if is_found), ONE_ENGINE)
        return cls(verdict, sum(b.kind in ("guard", "range") for b in report.blockers), cost)


class Pair(NamedTuple):
    stock: Attempt
    pack: Attempt

    @property
    def is_comparable(self) -> bool:
        return self.stock.verdict == self.pack.verdict == ONE_ENGINE


def side(is_stock: bool) -> AbstractContextManager[None]:
    return torchtrt_dyn.disabled() if is_stock else nullcontext()


def attempt(
    program: ExportedProgram, eager: Callable[..., Any], is_stock: bool, **settings: Any
) -> Attempt:
    with side(is_stock), measuring() as cost:
        return Attempt.of(check_program(program, eager=eager, **settings), cost)


def attempt_both(
    exporter: Callable[[], ExportedProgram], eager: Callable[..., Any], **settings: Any
) -> Pair:
    """Each gets an export of its own, because compiling adds to what PyTorch knows of its sizes."""
    return Pair(*(attempt(exporter(), eager, is_stock, **settings) for is_stock in (True, False)))


def attempt_case(row: Case) -> Pair:
    return attempt_both(lambda: export(row), Function(row.fn))
