"""Evidence from real engines, the most telling first. Each result is written as it comes.

It needs no pytest, and with `--weights` no network: `python -m testbed.on_gpu [FILE]`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision

import torchtrt_dyn
from torchtrt_dyn._compat import IS_RTX, pytree, torch_tensorrt, trt
from torchtrt_dyn.capture.comparison import Verdict, compare
from torchtrt_dyn.cli.commands import quiet
from torchtrt_dyn.network.natives import installed
from torchtrt_dyn.runtime import gpus as named_gpus

from . import textures, uses
from .acceptance import ACCEPTANCE
from .assumptions import ASSUMPTIONS
from .computing import COMPUTING
from .engines import compiling
from .natives import NATIVES
from .rows import CPU, DEVICE, SETTINGS, Function, assert_same, compiled, layer, ranged

SECONDS, SECONDS_FOR_SPEED = 450, 150
WEIGHTS = "timm/resnet18.a1_in1k", "model.safetensors"

# One of each family, and each layer whose behaviour the CPU evaluation only assumes.
FIRST = """
    pad/circular_2d slice/assign window/im2col wrong/grid wrong/half_mean wrong/output_padding
    wrong/variance reduce/max_and_index reduce/sort reduce/sort_long reduce/cumprod index/add_rows
    index/unpool sample/volume sample/deformable sequence/lstm sequence/istft sequence/cond
    builtin/int valued/nonzero valued/nothing_found valued/detect valued/durations valued/longest
""".split()  # noqa: SIM905


def assumption(fn, inputs, expected):
    """With the first axis dynamic, because TensorRT has other kernels for static shapes."""
    first, *others = (x.to(DEVICE) for x in inputs)
    n, *rest = first.shape
    spec = ranged((2, n, 2 * n), *rest, dtype=first.dtype)
    actual = pytree.tree_map(torch.Tensor.cpu, _engine(fn, spec, *others)(first, *others))
    expected = fn(*inputs) if expected is None else expected
    assert_same(pytree.tree_leaves(actual), pytree.tree_leaves(expected))


def super_resolution():
    report = torchtrt_dyn.check(textures.make_model(), [textures.images()])
    assert report.ok, report
    return [outcome.detail for _, outcome in report.runs]


def against_the_cpu_evaluation(row):
    """The network that was built for the GPU is evaluated too, so only its running differs."""
    with compiled(row, "inputs") as model:
        assert len(model.result.engines) == 1 and not model.result.left_to_pytorch
    given = []  # Partitioning reorders the inputs.
    model.result.engines[0].register_forward_hook(lambda _, *call: given.append(call))
    for sizes in row.sweep(model.letters)[:4]:
        model.module(*row.tensors(sizes))
        inputs, actual = given.pop()
        if not any("PLUGIN" in layer.type_name for layer in model.layers):
            evaluated = model.evaluation.evaluate([x.cpu() for x in inputs])
            outcome = compare(actual, evaluated, max(10 * row.tolerance, 1e-6))
            assert outcome.verdict is Verdict.AGREES, f"at {sizes}: {outcome.detail}"
        model.assert_matches_eager(sizes)


def _engine(fn, *specs, **options):
    with compiling(DEVICE) as result:
        module = torchtrt_dyn.compile(Function(fn), specs, **SETTINGS, **options)
    assert len(result.engines) == 1 and not result.left_to_pytorch
    return module


def failed_assertion():
    def reflect(x):
        return F.pad(x, (0, 3), "reflect")

    engine, x = _engine(reflect, ranged(1, 2, (2, 8, 9))), torch.rand(1, 2, 8, device=DEVICE)
    try:
        engine(x[..., :3].contiguous())
    except RuntimeError as error:
        assert_same(engine(x), reflect(x))
        return str(error)
    raise AssertionError("the engine answers where its assertion fails")


def failed_condition_on_values():
    def largest(x):
        return (x[x > 0] * 2).amax(0)

    engine, x = _engine(largest, ranged((2, 8, 9))), torch.rand(8, device=DEVICE) + 1
    assert_same(engine(x), largest(x))
    try:
        engine(-x)
    except RuntimeError as error:
        assert_same(engine(x * 2), largest(x * 2))
        return str(error)
    raise AssertionError("the engine answers with an earlier call's outputs")


def empty_output():
    def split(x):
        k = x.shape[1] // 4 * 4
        return x[:, :k] * 2, x[:, k:] + 1

    engine = _engine(split, ranged(2, (4, 10, 16)))
    for x in (torch.rand(2, w, device=DEVICE) for w in (10, 8, 16, 5)):
        assert_same(tuple(engine(x)), split(x))


def integer_argument():
    def shifted(x, n):
        return x * n + torch.arange(n, n + x.shape[0], device=x.device)

    torch.compiler.reset()
    with compiling(DEVICE) as result:
        engine = torch.compile(shifted, backend="tensorrt", dynamic=True, options=SETTINGS)
        for n in (3, 4, 7):
            assert_same(engine(x := torch.rand(5, device=DEVICE), n), shifted(x, n), 1e-6)
    assert result.engines and not result.left_to_pytorch


def cuda_graphs():
    """What the report says of capture must hold. What becomes of a loop is only noted."""
    found, x = {}, torch.rand(6, 2, 3, device=DEVICE)
    spec = ranged((2, 6, 9), 2, 3)
    for name, fn in {"scan": lambda x: x.cumprod(0), "loop": layer(torch.nn.LSTM(3, 4))}.items():
        said = torchtrt_dyn.check(Function(fn), [spec]).as_json()["cuda_graph"]["can_be_captured"]
        assert said == (name == "scan")
        if DEVICE == CPU:
            continue
        try:
            with torch_tensorrt.runtime.enable_cudagraphs(_engine(fn, spec)) as captured:
                for given in (x, x.flip(0), x * 2):
                    assert_same(captured(given), fn(given), 1e-4)
            found[name] = "is captured"
        except RuntimeError as error:
            assert not said, error
            found[name] = str(error)
    return found


def _run_plan(report, inputs):
    """The first output of the plan, by the example that loads one. None where there is no GPU."""
    script, names = Path(__file__).parents[1] / "examples" / "run_plan.py", report.as_json()
    with tempfile.TemporaryDirectory() as folder:
        report.save_engine(f"{folder}/model.plan")
        torch.save({names["inputs"][0]["name"]: inputs.cpu()}, f"{folder}/in.pt")
        command = [sys.executable, str(script), "model.plan", "in.pt", "out.pt"]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        if DEVICE == CPU:
            assert "needs a GPU" in done.stderr, done.stderr
            return None
        assert done.returncode == 0, done.stderr
        return torch.load(f"{folder}/out.pt")[names["outputs"][0]["name"]]


def plan_with_no_pack():
    """On TensorRT-RTX, a plan that was built as if there were no GPU."""
    model, x = textures.make_model(), torch.rand(2, 3, 31, 40)
    gpus = named_gpus.by_default() if IS_RTX else None
    actual = _run_plan(torchtrt_dyn.check(model, [textures.images()], gpus=gpus), x)
    if actual is not None:
        assert_same(actual, model(x), 1e-2)


def speed(*arguments):
    """The benchmark's own command. A missed target is a result too, and so is a part of them."""
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "bench.json")
        command = [sys.executable, "-m", "benchmarks", *arguments, f"--json={results}"]
        with suppress(subprocess.TimeoutExpired):
            options = {"cwd": Path(__file__).parents[1], "timeout": SECONDS_FOR_SPEED}
            done = subprocess.run(command, capture_output=True, text=True, **options)
            assert "Traceback" not in done.stderr, done.stderr
        return json.loads(results.read_text("utf-8"))


def pretrained(weights=None):
    """ResNet-18 with ImageNet's weights: eager's answer at three sizes, then a verified plan."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = torchvision.models.resnet18().eval()
    model.load_state_dict(load_file(weights or hf_hub_download(*WEIGHTS)))
    side = (64, 96, 224)
    spec = ranged((1, 1, 2), 3, side, side, tensor_domain=(-2.1, 2.6))
    report = torchtrt_dyn.check(model, [spec], disable_tf32=True)
    assert report.ok and len(report.runs) >= 3, report
    for shape in [(1, 3, 224, 224), (2, 3, 64, 64), (1, 3, 97, 150)]:
        if (actual := _run_plan(report, x := torch.randn(shape))) is None:
            break
        assert_same(actual, model(x), 1e-3)
    runs = [f"{shapes}: {outcome.detail}" for shapes, outcome in report.runs]
    return {"plan_bytes": len(report.plans[0]), "runs": runs}


def steps(weights=None):
    """What would make other results wrong comes first: assumptions, then values, then speed."""
    rows = {r.name: r for r in (*COMPUTING, *ACCEPTANCE) if torch.__version__ >= r.needs_torch}
    families = {name.partition("/")[0]: name for name in reversed(rows)}
    first = [name for name in dict.fromkeys([*FIRST, *families.values()]) if name in rows]
    natives = [row for native, row in NATIVES.items() if native in installed()]
    yield from ((name, partial(assumption, *parts)) for name, parts in ASSUMPTIONS.items())
    yield "super-resolution", super_resolution
    for row in (*natives, *map(rows.get, first)):
        yield row.name, partial(against_the_cpu_evaluation, row)
    for step in (
        failed_assertion,
        failed_condition_on_values,
        empty_output,
        integer_argument,
        plan_with_no_pack,
        cuda_graphs,
    ):
        yield step.__name__.replace("_", " "), step
    for kind, use in product(uses.KINDS, uses.USES):
        if uses.is_possible(kind, use):
            yield f"{kind}: {use}", partial(uses.assert_answers, kind, use)
    parts = "latency_of_cases", "rivals", "bandwidth"  # Stock and Inductor, ONNX, and a copy.
    yield "speed", partial(speed, *parts, "--only=circular_2d|im2col|SqueezeNet")
    yield "pretrained", partial(pretrained, weights)


def _write(log, **result):
    print(line := json.dumps(result), flush=True)
    print(line, file=log, flush=True)
    os.fsync(log.fileno())


def gather(log, seconds=SECONDS, weights=None, first=0):
    """Returns how many steps failed or were not reached. The last has time of its own."""
    start, failures = time.monotonic(), 0
    if not first:
        origin = "CPU evaluation" if DEVICE == CPU else torch.cuda.get_device_name()
        releases = {"torch_tensorrt": torch_tensorrt.__version__, "tensorrt": trt.__version__}
        _write(log, values_from=origin, **releases)
    for name, step in list(steps(weights))[first:]:
        try:
            if time.monotonic() - start > seconds and (name != "pretrained" or seconds < 0):
                raise TimeoutError("there was no time left")
            with quiet(), torch.no_grad(), torch.backends.cudnn.flags(True, allow_tf32=False):
                result = {"ok": True, "detail": step()}
        except Exception:
            result, failures = {"ok": False, "detail": traceback.format_exc(-4)}, failures + 1
        _write(log, step=name, seconds=round(time.monotonic() - start), **result)
        if not _is_gpu_usable():
            break
    return failures


def _is_gpu_usable():
    """After a kernel's fault, every CUDA call of the process fails."""
    try:
        return bool(torch.ones(1, device=DEVICE).item())
    except RuntimeError:
        return False


def supervise(file, names, run_from):
    """`run_from(number)` runs steps in a process of their own, so a crash costs only one step."""

    def results():
        return [r for r in map(json.loads, file.read_text("utf-8").splitlines()) if "step" in r]

    file.write_text("", "utf-8")
    while (done := len(results())) < len(names):
        if (code := run_from(done)) == 0 and len(results()) > done:
            continue
        with file.open("a") as log:
            for name in names[len(results()) :][:1]:
                _write(log, step=name, ok=False, detail=f"the process ended with {code}")
    return sum(not result["ok"] for result in results())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=Path("gpu.jsonl"))
    parser.add_argument("--weights", type=Path, help="a copy of {1} from {0}".format(*WEIGHTS))
    parser.add_argument("--resume", nargs=2, type=int, help=argparse.SUPPRESS)
    parser.add_argument(
        "--rehearse", action="store_true", help="as with no GPU, where there is one"
    )
    options = parser.parse_args()
    if options.weights and not options.weights.is_file():
        parser.error(f"there is no file {str(options.weights)!r}")
    if options.resume:
        with options.file.open("a") as log:
            gather(log, options.resume[1], options.weights, first=options.resume[0])
        return 0
    end, hidden = (
        time.monotonic() + SECONDS,
        {"CUDA_VISIBLE_DEVICES": ""} if options.rehearse else {},
    )

    def run_from(first):
        resume = "--resume", str(first), str(max(round(end - time.monotonic()), 0))
        command = [sys.executable, "-m", "testbed.on_gpu", *sys.argv[1:], *resume]
        return subprocess.run(command, env=os.environ | hidden).returncode

    return int(bool(supervise(options.file, [name for name, _ in steps()], run_from)))


if __name__ == "__main__":
    sys.exit(main())
