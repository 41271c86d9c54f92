"""What `check` found, for people and for scripts."""

import io
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from rich.console import Group
from rich.filesize import decimal
from rich.text import Text

from .._compat import IS_RTX, pytree
from ..blockers import Blocker
from ..capture.comparison import Outcome, Verdict
from ..errors import UsageError
from ..runtime import gpus as named_gpus
from . import display, files, triton
from .building import Build
from .cuda_graphs import capture_lines
from .culprit import Culprit
from .grouping import numbered_together, telling_inputs
from .plans import Binding
from .state import State
from .tolerance import Tolerance

_COLORS = {Verdict.AGREES: "green", Verdict.NOT_VERIFIED: "yellow", Verdict.SKIPPED: "dim"}
_ON_TURING = (
    "On sm_75, TensorRT-RTX runs no float32 matrix product, 3-D convolution or bfloat16, "
    "though its builder may take them. Use float16 there."
)
# With these, a plan still gives eager's answer wherever it gives one.
_SAFE_TO_SHIP = "rounding", "range", "guard", "size 1"


@dataclass(repr=False)
class Report:
    """What `check` returns. `print(report)` shows it, and `report.ok` is its verdict."""

    gpu: str | None  # None where values come from the CPU evaluation.
    gpus: list[str]  # Those that the plan is for.
    blockers: list[Blocker] = field(default_factory=list)
    built: Build = field(default_factory=Build)
    state: State = field(default_factory=lambda: State(None))
    tolerance: Tolerance | None = None
    runs: list[tuple[dict[str, list[int] | int], Outcome]] = field(default_factory=list)
    culprit: Culprit | None = None
    notes: list[str] = field(default_factory=list)
    relations: list[list[str]] = field(default_factory=list)  # Inferred from the samples.
    largest_batch: int = 0  # That a server may make of several calls.

    @classmethod
    def of(cls, device: torch.device, gpus: Sequence[int], *blockers: Blocker) -> "Report":
        gpu = torch.cuda.get_device_name() if device.type == "cuda" else None
        return cls(gpu, named_gpus.names(gpus or named_gpus.by_default()), list(blockers))

    def __repr__(self) -> str:
        return display.as_text(self)

    def __bool__(self) -> bool:
        """Else `assert check(...)` would pass for any model."""
        return self.ok

    @property
    def plans(self) -> list[Any]:
        return self.built.plans

    @property
    def verdicts(self) -> set[Verdict]:
        return {outcome.verdict for _, outcome in self.runs} - {Verdict.SKIPPED}

    @property
    def ok(self) -> bool:
        """One engine, no blocker, and eager's answer at every size that was tried."""
        return len(self.plans) == 1 and not self.blockers and self.verdicts == {Verdict.AGREES}

    @property
    def objection(self) -> str | None:
        """Why the plan is not to be shipped."""
        if len(self.plans) != 1 or any(b.kind not in _SAFE_TO_SHIP for b in self.blockers):
            return "no single engine gives this model's answers"
        if Verdict.DIFFERS in self.verdicts:
            return "the engine differs from eager PyTorch"
        return None if Verdict.AGREES in self.verdicts else "no size was verified"

    def summary(self) -> str:
        agreeing = sum(outcome.verdict is Verdict.AGREES for _, outcome in self.runs)
        return (
            f"{decimal(sum(map(len, self.plans)))}, for {', '.join(self.gpus)}. It agrees with "
            f"eager in {agreeing} of {len(self.runs)} runs, on {self.gpu or 'the CPU evaluation'}."
        )

    def run(self, *args: Any, **kwargs: Any) -> Any:
        """Call what was built, as you would call the model. With no GPU, the CPU evaluates it.

        State carries over from one call to the next, until `reset`.

        Example:
            >>> samples = [(torch.rand(1, 4),), (torch.rand(8, 4),)]
            >>> report = torchtrt_dyn.check(torch.nn.Linear(4, 2), samples=samples)
            >>> report.run(torch.rand(5, 4)).shape
            torch.Size([5, 2])
        """
        if self.built.module is None:
            raise UsageError("Nothing was built, so there is nothing to run. The report says why.")
        if self.gpu:  # One that is already there is still written in place.
            args, kwargs = pytree.tree_map_only(torch.Tensor, torch.Tensor.cuda, (args, kwargs))
        with torch.no_grad():
            return self.built.module(*args, **kwargs)

    def reset(self) -> None:
        """Put the state of `run` back to what the model had when it was checked."""
        self.state.reset()

    def save_engine(self, path: str | os.PathLike[str]) -> None:
        """Write TensorRT's plan, whole or not at all, if sizes were verified and none differs.

        Args:
            path: The file. For `model.plan`, the first values of state go to `model.state.pt`.
        """
        self._refuse_to_ship()
        files.check_destination(target := files.as_path(path))
        contents = {target: self.plans[0]}
        if self.state.first_values:
            files.check_destination(beside := target.parent / f"{target.stem}.state.pt")
            contents[beside] = self._first_values()
        files.write_whole(contents)

    def save_triton(self, folder: str | os.PathLike[str]) -> None:
        """Write a model folder for Triton Inference Server, on the terms of `save_engine`.

        Args:
            folder: A new folder in a model repository, which is made too if it is missing.
                Its name is the model's.
        """
        self._refuse_to_ship()
        for carried in (carried for carried in self.built.carried if carried.aliased):
            raise UsageError(
                f"Triton cannot serve this plan, because it updates {carried.input} in place. "
                "Write it with save_engine, and run it with torchtrt_dyn.load."
            )
        files.check_new_folder(target := files.as_path(folder))
        text = triton.configuration(*self._interface(), self.largest_batch)
        contents = {"config.pbtxt": text.encode(), "1/model.plan": self.plans[0]}
        contents |= {"model.state.pt": self._first_values()} if self.state.first_values else {}
        files.write_folder(target, contents)

    def _refuse_to_ship(self) -> None:
        if self.objection:
            raise UsageError(f"No plan was written: {self.objection}. The report says more.")

    def _first_values(self) -> bytes:
        torch.save(
            {name: x.cpu() for name, x in self.state.first_values.items()}, file := io.BytesIO()
        )
        return file.getvalue()

    def _interface(self) -> tuple[list[Binding], list[Binding]]:
        return self.built.bindings[0] if len(self.plans) == 1 else ([], [])

    def _plan_lines(self) -> list[str]:
        inputs, outputs = self._interface()
        title = f"The plan is for {named_gpus.TENSORRT}, on {', '.join(self.gpus)}."
        if not self.gpu and "sm_75" not in self.gpus:
            title += " It does not run on a 20-series card (sm_75)."
        tensors: dict[str, Any] = {
            "  input": inputs,
            "  output": outputs,
            "  state": self.built.carried,
        }
        lines = numbered_together((kind, str(x)) for kind in tensors for x in tensors[kind])
        if relations := list(map(_relation, self.relations)):
            lines += ["These hold in every sample, so the engine requires them:", *relations]
        plan, weights = sum(map(len, self.plans)), self.built.weight_bytes
        lines.append(f"It takes {decimal(plan)}, and its weights {decimal(weights)}.")
        if kinds := [f"{count} in {kind}" for kind, count in self.built.matmuls.most_common()]:
            lines.append(f"Matrix products and convolutions: {', '.join(kinds)}.")
        lines += capture_lines(self.built.uncapturable)
        return [title, *lines] * bool(self.plans) + [_ON_TURING] * (IS_RTX and "sm_75" in self.gpus)

    def __rich__(self) -> Group:
        names = telling_inputs([shapes for shapes, _ in self.runs])
        runs = display.table(*(names if names[1:] else ["inputs"]), "against eager", "")
        for shapes, outcome in self.runs:
            inputs = [f"{name} " * (len(names) == 1) + str(shapes[name]) for name in names] or [""]
            verdict = Text(outcome.verdict.value, _COLORS.get(outcome.verdict, "red"))
            runs.add_row(*inputs, verdict, outcome.detail)
        return Group(
            f"Values come from the engine, run on a GPU ({self.gpu})."
            if self.gpu
            else "Values come from the CPU evaluation of the built network; no GPU ran it.",
            f"Engines: {len(self.plans)}",
            *self._plan_lines(),
            f"Blockers: {len(self.blockers)}",
            *(f"{number:2}. {blocker}" for number, blocker in enumerate(self.blockers, 1)),
            *([str(self.tolerance), runs] if self.runs else ["No size was run."]),
            *map(str, filter(None, [self.culprit, *self.notes])),
            Text("Sound." if self.ok else "Not sound: see the findings above.", "bold"),
        )

    def as_json(self) -> dict[str, Any]:
        """The report as plain data, with the keys that `torchtrt-dyn check --json` prints."""
        keys = "kind", "problem", "source", "advice"
        return {
            "ok": self.ok,
            "values_from": "GPU" if self.gpu else "CPU evaluation",
            "gpu": self.gpu,
            "gpus": self.gpus,
            "tensorrt": named_gpus.TENSORRT,
            "inputs": [asdict(binding) for binding in self._interface()[0]],
            "outputs": [asdict(binding) for binding in self._interface()[1]],
            "state": list(map(asdict, self.built.carried)),
            "engines": len(self.plans),
            "plan_bytes": sum(map(len, self.plans)),
            "weight_bytes": self.built.weight_bytes,
            "products": dict(self.built.matmuls),
            "cuda_graph": {
                "can_be_captured": bool(self.plans) and not self.built.uncapturable,
                "obstacles": self.built.uncapturable,
            },
            "blockers": [
                {key: getattr(blocker, key) for key in keys} | {"part": list(blocker.part)}
                for blocker in self.blockers
            ],
            "tolerance": self.tolerance and self.tolerance.relative,
            "runs": [{"inputs": shapes, **asdict(outcome)} for shapes, outcome in self.runs],
            "first_difference": self.culprit and asdict(self.culprit),
            "relations": self.relations,
            "notes": self.notes,
        }


def _relation(group: list[str]) -> str:
    others = f", as do {len(group) - 2} more axes" * (len(group) > 3)
    return f"  {group[0]} equals {' and '.join(group[-1 if others else 1 :])}{others}"
