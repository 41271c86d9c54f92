"""Compiling a program so as to find every blocker, where Torch-TensorRT stops at the first."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any
from unittest.mock import patch

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from .._compat import TRTInterpreter, torch_tensorrt
from ..conversion.support import OBSTACLE, excluding
from ..errors import Blocker, GuardWarning, summary
from ..graph.nodes import describe_call, source_line
from .engines import compiling


def compile_past_blockers(
    program: ExportedProgram, inputs: Any, device: torch.device, settings: dict[str, Any]
) -> tuple[Any, list[bytes], list[Blocker]]:
    """The compiled module if there is one, its plans, and the blockers.

    An operator whose converter crashes is left to PyTorch in the next attempt.
    """
    crashes: dict[tuple[object, ...], Blocker] = {}
    failure: list[Blocker] = []
    while True:
        known, module = len(crashes), None
        with (
            compiling(device) as compilation,
            excluding(lambda node: _identity(node) in crashes),
            _noting_crashes(crashes),
            redirect_stdout(io.StringIO()) if failure else nullcontext(),  # The dry run prints.
            collecting_blockers() as warned,
        ):
            try:
                module = torch_tensorrt.dynamo.compile(
                    program, arg_inputs=inputs[0], kwarg_inputs=inputs[1], **settings
                )
            except Exception as error:  # Any pass may raise anything, and that is the finding.
                if len(crashes) > known:
                    continue
                if not failure:  # A dry run may still tell what is left to PyTorch.
                    failure, settings = [_failed(error)], settings | {"dryrun": True}
                    continue
        left = [_left(n) for n in compilation.left_to_pytorch if _identity(n) not in crashes]
        plans = [engine.serialized_engine for engine in compilation.engines]
        return None if failure else module, plans, [*crashes.values(), *left, *warned, *failure]


@contextmanager
def collecting_blockers() -> Iterator[list[Blocker]]:
    """Afterwards, the list has what every `GuardWarning` said."""
    blockers: list[Blocker] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GuardWarning)
        yield blockers
    blockers += [
        b for w in caught if isinstance(w.message, GuardWarning) for b in w.message._blockers
    ]


def _identity(node: Node) -> tuple[object, ...]:
    """Partitioning renames nodes. And a line that crashes once crashes in each layer."""
    return node.target, source_line(node)


@contextmanager
def _noting_crashes(crashes: dict[tuple[object, ...], Blocker]) -> Iterator[None]:
    stock = TRTInterpreter.run_node

    def run_node(interpreter: Any, node: Node) -> Any:
        try:
            result = stock(interpreter, node)
            # TensorRT accepts an invalid layer, and only fails to tell its output's shape.
            len(getattr(result, "shape", ()))
        except Exception as error:
            if node.op == "call_function":
                cause = summary(error.__cause__ or error)
                problem = f"The converter of {describe_call(node)} crashes. {cause}"
                crashes[_identity(node)] = Blocker("crash", problem, source_line(node), _ADVICE)
            raise
        return result

    with patch.object(TRTInterpreter, "run_node", run_node):
        yield


_ADVICE = (
    "Write it with other operators, move it out of the model, or give it a converter with "
    "@torchtrt_dyn.converter."
)


def _left(node: Node) -> Blocker:
    reason = node.meta.get(OBSTACLE, "no converter takes it")
    problem = f"{describe_call(node)} is left to PyTorch, because {reason}."
    return Blocker("operator", problem, source_line(node), _ADVICE)


def _failed(error: Exception) -> Blocker:
    advice = "Check parts of the model on their own, to find the one at fault."
    return Blocker("build", f"Compiling failed. {summary(error)}", None, advice)
