"""A plan in a file, as a module."""

import json
import os
import struct
from pathlib import Path
from typing import Any

import torch

from .._compat import IS_RTX, RELEASE, torch_tensorrt, trt
from ..errors import UsageError
from ..operators.checks import RAISES
from .gpus import TENSORRT, default_device

# A network's name is in its plan. The pack's is this, and then what a caller has to know, as JSON.
_NAME = "torchtrt_dyn "
CHECKS_OUTPUT = "checks_passed"
# TensorRT-RTX begins a plan with a tag, its length and its version. Plain TensorRT has another tag.
_HEADER, _TAGS = struct.Struct("<4s12xQ4B"), {b"vtrt": "TensorRT-RTX", b"ftrt": "plain TensorRT"}


def name_of_network(
    next_values: dict[str, str], state: list[str], checks: list[str], needs_allocator: bool
) -> str:
    """`next_values` has the output for each input that is state, or that the model writes to."""
    facts = {"format": 1, "next": next_values, "state": state, "checks": checks}
    facts["allocator"] = needs_allocator
    return _NAME + json.dumps(facts)


def load(path: str | os.PathLike[str]) -> torch.nn.Module:
    """Make a module of a plan that `save_engine` has written. It needs a GPU.

    The module takes the plan's inputs by position or by name, and returns a dict of its outputs.
    It keeps the state, which its `reset()` puts back, and each call takes a profile that holds it.

    Args:
        path: The plan. For `model.plan`, the first values of its state lie in `model.state.pt`.

    Example:
        >>> samples = [(torch.rand(1, 4),), (torch.rand(8, 4),)]
        >>> torchtrt_dyn.check(torch.nn.Linear(4, 2), samples=samples).save_engine("model.plan")
        >>> torchtrt_dyn.load("model.plan")(input=torch.rand(5, 4).cuda())["output0"].shape
        torch.Size([5, 2])
    """
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"load takes the path of a plan, not a {type(path).__name__}.")
    file = Path(path).expanduser()
    try:
        plan = file.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {str(file)!r}: {error.strerror}.") from error
    if fault := _fault_in_header(plan):
        raise UsageError(f"Cannot load {str(file)!r}: {fault}")
    return Plan(plan, _engine(plan, file), file.parent / f"{file.stem}.state.pt")


def _fault_in_header(plan: bytes) -> str | None:
    tag, length, *version = _HEADER.unpack(plan[: _HEADER.size].ljust(_HEADER.size))
    if tag not in _TAGS:
        return "it is no plan, or it is damaged."
    if (tag == b"vtrt") != IS_RTX:
        return f"it was built by {_TAGS[tag]}, and this is {TENSORRT}."
    if IS_RTX and length != len(plan):
        return f"it is damaged. It should have {length:,} bytes, and has {len(plan):,}."
    if IS_RTX and (built_by := ".".join(map(str, version))) != trt.__version__:
        return f"it was built by TensorRT-RTX {built_by}, and this is {TENSORRT}."
    return None


def _engine(plan: bytes, file: Path) -> Any:
    try:
        torch.cuda.current_device()
    except (AssertionError, RuntimeError):
        raise UsageError(
            f"Cannot load {str(file)!r}: a plan needs a GPU, and there is none."
        ) from None
    try:
        engine, cause = (
            trt.Runtime(torch_tensorrt.logging.TRT_LOGGER).deserialize_cuda_engine(plan),
            "",
        )
    except RuntimeError as error:
        engine, cause = None, f" {error}"
    if engine is None:
        others = "another GPU" if IS_RTX else "another GPU or another version of TensorRT"
        raise UsageError(
            f"Cannot load {str(file)!r}: {TENSORRT} refuses it on {torch.cuda.get_device_name()}. "
            f"It is for {others}, or it is damaged.{cause}"
        )
    return engine


class Plan(torch.nn.Module):
    def __init__(self, plan: bytes, engine: Any, state_file: Path) -> None:
        super().__init__()
        names = list(map(engine.get_tensor_name, range(engine.num_io_tensors)))
        self._inputs = [n for n in names if engine.get_tensor_mode(n) == trt.TensorIOMode.INPUT]
        self._outputs = [name for name in names if name not in self._inputs]
        self._first = _first_values(state_file)
        facts = _facts_of(engine, self._inputs, self._outputs, self._first)
        if missing := [name for name in facts["state"] if name not in self._first]:
            raise UsageError(
                f"The plan has the state {missing[0]}, whose first value must be in "
                f"{str(state_file)!r}. Keep that file beside the plan."
            )
        self._next: dict[str, str] = facts["next"]
        self._checks: list[str] = facts["checks"]
        self._in_place = {name for name in self._outputs if engine.get_aliased_input_tensor(name)}
        self.state = {name: x.to(default_device(), copy=True) for name, x in self._first.items()}
        self._arguments = [name for name in self._inputs if name not in self.state]
        self._integers = {n for n in self._inputs if engine.is_shape_inference_io(n)}
        self._profiles = [
            {
                n: engine.get_tensor_profile_values(p, n)
                if n in self._integers
                else engine.get_tensor_profile_shape(n, p)
                for n in self._inputs
            }
            for p in range(engine.num_optimization_profiles)
        ]
        runtime = torch_tensorrt.runtime
        has_one_module = (
            RELEASE >= (2, 14) or torch_tensorrt.ENABLED_FEATURES.torch_tensorrt_runtime
        )
        kind = runtime.TorchTensorRTModule if has_one_module else runtime.PythonTorchTensorRTModule
        self.engine = kind(
            plan, self._inputs, self._outputs, requires_output_allocator=facts["allocator"]
        )
        self._profile = 0

    def reset(self) -> None:
        """Put the state back to its first values."""
        for name, x in self._first.items():
            self.state[name].copy_(x)

    @torch.no_grad()
    def forward(self, /, *args: Any, **kwargs: Any) -> dict[str, torch.Tensor]:
        given = dict(zip(self._arguments, args, strict=False)) | kwargs
        if len(args) + len(kwargs) != len(self._arguments) or given.keys() != {*self._arguments}:
            raise TypeError(f"The plan takes the inputs {self._arguments}, each once.")
        given |= {name: torch.as_tensor(given[name]).reshape(-1) for name in self._integers}
        given |= self.state
        self._choose_profile(given)
        results = self.engine(*(given[name] for name in self._inputs))
        outputs = dict(
            zip(self._outputs, [results] if torch.is_tensor(results) else results, strict=False)
        )
        if self._checks:
            _assert_each(outputs.pop(CHECKS_OUTPUT), self._checks)
        for name, output in self._next.items():
            if output not in self._in_place:
                given[name].copy_(outputs[output])
        return {n: x for n, x in outputs.items() if n not in (f"next_{x}" for x in self._next)}

    def with_those_needed(self, /, **inputs: Any) -> Any:
        """A call with all of the model's inputs. A plan lacks those that it does not read."""
        return self(**{name: x for name, x in inputs.items() if name in self._arguments})

    def _choose_profile(self, given: dict[str, torch.Tensor]) -> None:
        sizes = {n: tuple(x.tolist() if n in self._integers else x.shape) for n, x in given.items()}

        def misfits(profile: dict[str, Any]) -> list[str]:
            return [
                f"{name} is {list(sizes[name])}, outside {list(low)} to {list(high)}"
                for name, (low, _, high) in profile.items()
                if len(low) != len(sizes[name])
                or not all(low[i] <= n <= high[i] for i, n in enumerate(sizes[name]))
            ]

        if misfits(self._profiles[self._profile]):
            found = list(map(misfits, self._profiles))
            if all(found):
                raise UsageError(f"The plan refuses this call: {min(found, key=len)[0]}.")
            self._profile = found.index([])
            self.engine.set_optimization_profile(self._profile)


def _assert_each(passed: torch.Tensor, messages: list[str]) -> None:
    """Only a check that eager makes in Python waits for the GPU."""
    for holds, message in zip(passed, messages, strict=True):
        torch.ops.aten._assert_async.msg(
            holds.cpu() if message.startswith(RAISES) else holds, message
        )


def _first_values(file: Path) -> dict[str, torch.Tensor]:
    try:
        return (
            dict(torch.load(file, map_location="cpu", weights_only=True)) if file.exists() else {}
        )
    except Exception as error:  # A damaged archive fails in many ways.
        raise UsageError(f"Cannot load the state in {str(file)!r}: it is damaged.") from error


def _facts_of(engine: Any, inputs: list[str], outputs: list[str], state: Any) -> dict[str, Any]:
    """A plan with no such name has only the names of its outputs to go by."""
    if engine.name.startswith(_NAME):
        facts: dict[str, Any] = json.loads(engine.name.removeprefix(_NAME))
    else:
        named = {name: f"next_{name}" for name in inputs if f"next_{name}" in outputs}
        is_aliased = any(map(engine.get_aliased_input_tensor, outputs))
        facts = {"next": named, "state": [], "checks": [], "allocator": not is_aliased}
    if facts.get("format", 1) > 1:
        raise UsageError("A later release of torchtrt_dyn has written this plan. Upgrade the pack.")
    if unknown := sorted(state.keys() - facts["next"].keys()):
        raise UsageError(f"The plan has no next value for the state {unknown[0]}. Save both again.")
    return facts
