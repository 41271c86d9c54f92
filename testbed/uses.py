"""Each kind of model, and each thing that a user does with it after the build."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

import torchtrt_dyn
from torchtrt_dyn._compat import RELEASE, torch_tensorrt

from .engines import compiling
from .refitting import as_with_a_gpu
from .rows import CPU, DEVICE, SETTINGS, assert_same, ranged

LENGTHS = 3, 2, 8, 3, 5
REFITTABLE = {"immutable_weights": False}


class Model(nn.Module):
    def __init__(self, step, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.linear, self.step = nn.Linear(32, 32), step
        self.register_buffer("total", torch.zeros(32))
        self.register_buffer("cache", torch.zeros(1, 1, 12, 32))

    def forward(self, x):
        return self.step(self, self.linear(x))


def with_state(self, y):
    return y + self.total.add_(y.sum(0))


def with_a_cache(self, y):
    self.cache[:, :, : len(y)] = y
    return y + self.cache.sum(2)[0]


def quantized(model):
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    quantize_(model, Int8WeightOnlyConfig())
    return model


def two_profiles():
    ends = [((2, 32), (2, 32), (3, 32)), ((4, 32), (6, 32), (8, 32))]
    names = "min_shape", "opt_shape", "max_shape"
    profiles = [dict(zip(names, shapes, strict=True)) for shapes in ends]
    return torch_tensorrt.Input(profiles=profiles, dtype=torch.float32)


@dataclass
class Kind:
    step: Callable
    prepare: Callable = lambda model: model
    spec: Callable = lambda: ranged((2, 3, 8), 32, dtype=torch.float32)
    since: tuple = field(default=(2, 11))

    def model(self, seed=0):
        return self.prepare(Model(self.step, seed).eval().requires_grad_(False).to(DEVICE))

    def compiled(self, seed=0, **settings):
        return torchtrt_dyn.compile(self.model(seed), [self.spec()], **SETTINGS, **settings)


KINDS = {
    "plain": Kind(lambda self, y: y.relu()),
    "branching": Kind(lambda self, y: y[1:].sin() if len(y) % 2 else y.cos()),
    "state": Kind(with_state),
    "a cache in place": Kind(with_a_cache),
    "sizes from values": Kind(lambda self, y: (found := y[y > 0], found.shape[0] + 1)),
    "profiles": Kind(lambda self, y: y.relu(), spec=two_profiles, since=(2, 14)),
    "quantized": Kind(
        lambda self, y: y.relu(), quantized, since=(2, 14) if DEVICE == CPU else (2, 11)
    ),
}


def call(kind, folder):
    return kind.compiled(), kind.model()


def copy_of(kind, folder):
    return copy.deepcopy(kind.compiled()), kind.model()


def saved_and_loaded(kind, folder):
    torch_tensorrt.save(kind.compiled(), file := str(folder / "model.pt2"))
    return torch_tensorrt.load(file).module(), kind.model()


def plan_loaded(kind, folder):
    torchtrt_dyn.check(kind.model(), [kind.spec()], disable_tf32=True).save_engine(
        folder / "model.plan"
    )
    module = torchtrt_dyn.load(folder / "model.plan")

    def unpacked(x):
        first, *sizes = module(x=x).values()
        return (first, *map(int, sizes)) if sizes else first

    return unpacked, kind.model()


def refitted(kind, folder):
    """The new program has a wider range than the engine."""
    wide = [ranged((2, 3, 12), 32, dtype=torch.float32)]
    program, example = torchtrt_dyn.export(kind.model(1), wide), torch.rand(3, 32, device=DEVICE)
    refit = torch_tensorrt.dynamo.refit_module_weights
    return refit(kind.compiled(**REFITTABLE), program, [example], verify_output=True), kind.model(1)


def from_the_cache(kind, folder):
    options = {
        "cache_built_engines": True,
        "reuse_cached_engines": True,
        "engine_cache_dir": str(folder),
    }
    modules = [kind.compiled(seed, **options, **REFITTABLE) for seed in (0, 1)]
    assert len(list(folder.iterdir())) == 1, "the second build has missed the cache"
    return modules[1], kind.model(1)


USES = {
    use.__name__: use
    for use in (call, copy_of, saved_and_loaded, plan_loaded, refitted, from_the_cache)
}


def is_possible(kind, use):
    """2.11 saves only through its C++ runtime, and refits through CUDA."""
    needs_more = use in ("saved_and_loaded", "refitted", "from_the_cache")
    return KINDS[kind].since <= RELEASE and (RELEASE >= (2, 14) or not needs_more)


@torch.no_grad()
def assert_answers(kind, use):
    with compiling(DEVICE) as parts, as_with_a_gpu(), tempfile.TemporaryDirectory() as folder:
        module, eager = USES[use](KINDS[kind], Path(folder))
        assert not parts.left_to_pytorch
        generator = torch.Generator().manual_seed(0)
        for x in (torch.randn(n, 32, generator=generator).to(DEVICE) for n in LENGTHS):
            assert_same(module(x), eager(x), 1e-3, len(x))
