"""A model that is all linear layers in each precision, beside stock, and the zoo in half."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

import torchtrt_dyn
from testbed.cost import measuring
from testbed.rows import DEVICE, ranged
from torchtrt_dyn._compat import pytree, torch_tensorrt
from torchtrt_dyn.checking.check import check_program

from .attempts import ONE_ENGINE, Attempt, side
from .building import Progress
from .processes import in_own_processes
from .results import Result, Target
from .running import timed

_WIDTH, _LAYERS = 2048, 4


def _by_modelopt(config: str, model: nn.Module) -> None:
    import modelopt.torch.quantization as mtq

    x = torch.rand(8, _WIDTH, device=DEVICE, dtype=torch.half) * 2
    mtq.quantize(model, getattr(mtq, config), lambda model: model(x))


def _by_torchao(dtype: torch.dtype, model: nn.Module) -> None:
    from torchao import quantization as ao

    blocks = ao.PerGroup(64) if dtype == torch.int4 else ao.PerAxis(0)
    is_fp8 = dtype.is_floating_point
    ao.quantize_(
        model, ao.Float8WeightOnlyConfig() if is_fp8 else ao.IntxWeightOnlyConfig(dtype, blocks)
    )


# How a model in half is quantized, and the most that its plan may take of float32's.
_KINDS: dict[str, tuple[Callable[[nn.Module], object], float]] = {
    "float32": (nn.Module.float, 1),
    "half": (nn.Module.half, 0.55),
    "ModelOpt int8": (partial(_by_modelopt, "INT8_DEFAULT_CFG"), 0.35),
    "ModelOpt fp8": (partial(_by_modelopt, "FP8_DEFAULT_CFG"), 0.35),
    "ModelOpt int4 weights": (partial(_by_modelopt, "INT4_BLOCKWISE_WEIGHT_ONLY_CFG"), 0.2),
    "ModelOpt NVFP4": (partial(_by_modelopt, "NVFP4_DEFAULT_CFG"), 0.2),
    "torchao int8 weights": (partial(_by_torchao, torch.int8), 0.35),
    "torchao int4 weights": (partial(_by_torchao, torch.int4), 0.2),
    "torchao fp8 weights": (partial(_by_torchao, torch.float8_e4m3fn), 0.35),
}


def _figures(name: str, route: str) -> dict[str, Any]:
    torch.manual_seed(0)
    layers = [x for _ in range(_LAYERS) for x in (nn.Linear(_WIDTH, _WIDTH), nn.ReLU())]
    model = nn.Sequential(*layers).eval().to(DEVICE, torch.half)
    _KINDS[name][0](model)
    dtype = torch.float32 if name == "float32" else torch.half
    program = torchtrt_dyn.export(model, [ranged((1, 4, 8), _WIDTH, dtype=dtype)])
    with side(route == "stock"), measuring() as cost:
        report = check_program(program, eager=model)
    verdict = Attempt.of(report, cost).verdict
    figures = dict.fromkeys(["MB", "kernels", "ms"])
    if verdict == ONE_ENGINE:
        figures |= {"MB": len(report.plans[0]) / 1e6, "kernels": cost.kernels}
        figures["ms"] = report.gpu and timed(report.run, *program.example_inputs[0]).median
    return {f"{route} {key}": value for key, value in ({"result": verdict} | figures).items()}


def precision(on_step: Progress) -> Result:
    rows = []
    for name in _KINDS:
        on_step(name)
        rows.append({"name": name} | _figures(name, "pack") | _figures(name, "stock"))
    sizes = {row["name"]: row["pack MB"] or float("inf") for row in rows}
    targets = [
        Target(f"{name}: size against float32", sizes[name] / sizes["float32"], most)
        for name, (_, most) in list(_KINDS.items())[1:]
    ]
    return Result("Precision", rows, targets)


_NOT_IN_EAGER = "eager has no answer in half"


def half_models(on_step: Progress, pattern: str = "") -> Result:
    from testbed import zoo  # Only some parts need the model libraries.

    jobs = [(model.name, "pack") for model in zoo.matching(pattern)]
    found = in_own_processes(_verdict_in_half, jobs, on_step)
    rows = [{"name": job[0], "result": found[job] or "crashes, or does not finish"} for job in jobs]
    misses = sum(row["result"] not in (ONE_ENGINE, _NOT_IN_EAGER) for row in rows)
    return Result("Models in half", rows, [Target("not one right engine", misses, 0)])


def _verdict_in_half(name: str, _: str) -> str:
    from testbed import zoo

    model = zoo.named(name)
    eager, inputs = model.load().half(), model.inputs()
    for spec in pytree.tree_leaves(inputs):
        if spec.dtype in (torch_tensorrt.dtype.float32, torch_tensorrt.dtype.unknown):
            spec.dtype = torch_tensorrt.dtype.float16
    with measuring() as cost:
        relations = {"equal": model.equal, "multiple_of": model.multiple_of}
        report = torchtrt_dyn.check(eager, inputs, **relations, **model.settings)
    if not report.plans and _raises(eager, inputs):
        return _NOT_IN_EAGER
    return Attempt.of(report, cost).verdict


def _raises(eager: nn.Module, inputs: list[Any]) -> bool:
    def example(spec: Any) -> torch.Tensor:
        shape = spec.shape["opt_shape"] if isinstance(spec.shape, dict) else spec.shape
        return torch.ones(shape, dtype=spec.dtype.to(torch.dtype), device=DEVICE)

    examples = pytree.tree_map(example, inputs)
    try:
        eager(*examples)
    except RuntimeError:
        return True
    return False
