"""Deep models: the time to a plan beside the peers, and how time and memory grow."""

import resource
import subprocess
import sys
import time
import timeit
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch

import torchtrt_dyn
from testbed.cost import measuring
from testbed.engines import compiling
from testbed.rows import DEVICE, ranged
from testbed.zoo.model import BATCH, Calling, Model
from torchtrt_dyn._compat import torch_tensorrt

from . import onnx_route
from .building import Progress
from .processes import in_own_processes
from .results import Result, Target
from .routes import parsed_onnx

_LAYERS = {"llama": 28, "qwen3": 36, "gpt2": 24, "bert": 24, "vit": 24}
_PEERS = {"ONNX": 0.4, "stock": 0.5}


def _deep(name: str, layers: int, width: int = 256) -> tuple[Model, torch.nn.Module]:
    import transformers

    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "vocab_size": 1000}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": width // 4}
    config = transformers.AutoConfig.for_model(
        name, num_hidden_layers=layers, use_cache=False, **sizes, **heads
    )
    inner = Model(name, partial(transformers.AutoModel.from_config, config)).load()
    ids = ranged(BATCH, (2, 32, 128), dtype=torch.int64, tensor_domain=(0, 999))
    spec = ranged(BATCH, 3, 224, 224) if name == "vit" else ids
    return Model(name, None, several=lambda: [spec]), Calling(inner, lambda m, x: m(x)[0]).eval()


def _to_a_plan(route: str, model: Model, eager: torch.nn.Module) -> None:
    if route == "ONNX":
        onnx_route.build(parsed_onnx(model, eager), model.inputs())
        return
    with compiling(DEVICE) as parts:
        if route == "pack":
            torchtrt_dyn.compile(eager, model.inputs())
        else:
            program = torch_tensorrt.dynamo.trace(eager, model.inputs(), device=DEVICE)
            torch_tensorrt.dynamo.compile(program, model.inputs())
    assert parts.engines, "nothing was built"


def _seconds(name: str, route: str) -> tuple[float, float] | None:
    """Of the CPU, in all and in the builder. None where a peer fails."""
    family, _, layers = name.partition(" ")
    with torchtrt_dyn.disabled() if route == "stock" else torch.no_grad():
        try:
            _to_a_plan(route, *_deep(family, 1))  # What a route loads at first is not counted.
            subject, start = _deep(family, int(layers)), time.process_time()
            with measuring(reads_log=False) as cost:
                _to_a_plan(route, *subject)
        except Exception:
            if route == "pack":
                raise
            return None
    return time.process_time() - start, cost.build_seconds


def depth(on_step: Progress) -> Result:
    names = [f"{name} {layers}" for name, layers in _LAYERS.items()]
    jobs = [*product(names, ["pack", *_PEERS]), ("llama 6", "pack"), ("llama 60", "pack")]
    found = in_own_processes(_seconds, jobs, on_step)
    rows = [
        {"model and layers": name, "of the pack's, in the builder": found[name, "pack"][1]}
        | {f"{r} seconds": found[name, r] and found[name, r][0] for r in ("pack", *_PEERS)}
        for name in names
    ]
    targets = []
    for peer, limit in _PEERS.items():
        pairs = [(r["pack seconds"], r[f"{peer} seconds"]) for r in rows if r[f"{peer} seconds"]]
        ours, theirs = (sum(pair[side] for pair in pairs) for side in (0, 1))
        targets.append(Target(f"against {peer}, sum of {len(pairs)}", ours / theirs, limit))
        targets.append(Target(f"against {peer}, worst", max(a / b for a, b in pairs), 0.7))
    growth = found["llama 60", "pack"][0] / found["llama 6", "pack"][0] / 10
    return Result("Depth", rows, [*targets, Target("time per layer, 60 against 6", growth, 1.5)])


def _added_memory(width: str, _: str) -> tuple[int, int]:
    torchtrt_dyn.check(*_subject(64))
    model, inputs = _subject(int(width))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert torchtrt_dyn.check(model, inputs).ok
    added = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return added * 1024, sum(weight.nbytes for weight in model.parameters())


def _subject(width: int) -> tuple[torch.nn.Module, Any]:
    model, eager = _deep("bert", 8, width)
    return eager, model.inputs()


def memory(on_step: Progress) -> Result:
    found = in_own_processes(_added_memory, [("768", "check"), ("2432", "check")], on_step)
    rows = [{"bytes of weights": w, "check adds, over those": a / w} for a, w in found.values()]
    worst = rows[-1]["check adds, over those"]
    return Result("Memory", rows, [Target("what check adds, over the weights", worst, 1.25)])


def start(on_step: Progress) -> Result:
    def seconds(*command: str) -> float:
        run = partial(subprocess.run, command, capture_output=True)
        return min(timeit.repeat(run, number=1, repeat=3))

    command = str(Path(sys.executable).with_name("torchtrt-dyn"))
    row = {"import torch": seconds(sys.executable, "-c", "import torch")}
    row |= {"--help": seconds(command, "--help"), "bad usage": seconds(command, "check")}
    share = max(row["--help"], row["bad usage"]) / row["import torch"]
    return Result("Start", [row], [Target("against import torch", share, 1)])
