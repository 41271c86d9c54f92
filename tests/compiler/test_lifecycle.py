"""The rest of an engine's life: the cache, refit, saving, and building again."""

import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F

import torchtrt_dyn
from testbed.engines import compiling
from testbed.models import to_multiple
from testbed.rows import CPU, DEVICE, SETTINGS, Function, ranged
from torchtrt_dyn._compat import compiler, torch_tensorrt
from torchtrt_dyn.patches import engine_cache
from torchtrt_dyn.runtime.cpu.engine import engine_of

from ..harness import thorough_only

IMAGES = [ranged((1, 2, 3), 2, (8, 16, 24), (8, 16, 24))]


class Model(torch.nn.Module):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.conv = torch.nn.Conv2d(2, 4, 3)
        self.table = torch.nn.Parameter(torch.randn(1, 1, 1, 1))

    def forward(self, x):
        assert x.shape[2] % 2 == 0
        x = self.conv(F.pad(to_multiple(x, 4, "circular"), (0, 1, 0, 1)))
        return F.pixel_shuffle(x, 2) + self.table.tile(x.shape[0], 1, 1, 1)


def cache_key(fn):
    from torch_tensorrt.dynamo._engine_cache import BaseEngineCache

    keys, x = [], torch.ones(2, 5)
    with compiling(CPU):
        build = compiler.convert_module

        def convert(graph, inputs, settings, **options):
            keys.append(BaseEngineCache.get_hash(graph, inputs, settings))
            return build(graph, inputs, settings, **options)

        with patch.object(compiler, "convert_module", convert):
            torch_tensorrt.dynamo.compile(torch.export.export(Function(fn), (x,)), [x], **SETTINGS)
    (key,) = keys
    return key


def test_cache_key_tells_converters_and_arguments_apart():
    def left(x):
        return F.pad(x, (1, 0))

    ours = cache_key(left)
    with torchtrt_dyn.disabled():
        stock = cache_key(left)
    with patch.object(engine_cache, "_source_of_pack", lambda: b"another version"):
        other_version = cache_key(left)
    assert len({ours, stock, other_version, cache_key(lambda x: F.pad(x, (0, 1)))}) == 4
    assert cache_key(left) == ours


def test_cache_key_has_the_bodies_of_loops_and_the_shapes_of_weights():
    def looping(step):
        start = torch.tensor(0)
        return lambda x: torch.while_loop(
            lambda i, x: i < 3, lambda i, x: (i + 1, step(x)), (start, x)
        )[1]

    def adding(weight):
        return lambda x: x + weight

    assert cache_key(looping(torch.sin)) != cache_key(looping(torch.cos))
    assert cache_key(adding(torch.rand(5))) != cache_key(adding(torch.rand(2, 1)))
    assert cache_key(adding(torch.rand(5))) == cache_key(adding(torch.rand(5)))


def test_a_size_outside_the_range_is_named():
    with compiling(DEVICE):
        module = torchtrt_dyn.compile(Model().to(DEVICE), IMAGES, **SETTINGS)
    with pytest.raises(RuntimeError, match=r"x\.shape\[3\] = 25: its range is 8\.\.24"):
        module(torch.rand(2, 2, 8, 25, device=DEVICE))


class Total(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.total = torch.zeros(1, device=DEVICE)

    def forward(self, x):
        self.total = self.total + x.sum()
        return x + self.total


def test_state_is_kept_where_pytorch_runs_all_and_no_cuda_graph_may_lose_it():
    inputs = [ranged((2, 3, 9))]
    with compiling(DEVICE):
        small = torchtrt_dyn.compile(Total(), inputs)
        split = torchtrt_dyn.compile(
            Total(), inputs, **SETTINGS, torch_executed_ops={torch.ops.aten.add.Tensor}
        )
    for module in (small, split):
        assert [module(torch.ones(2, device=DEVICE))[0].item() for _ in range(3)] == [3, 5, 7]
    with (
        pytest.raises(ValueError, match="corrupt the state"),
        torch_tensorrt.runtime.enable_cudagraphs(split),
    ):
        pass


def network(model, compile=torchtrt_dyn.compile):
    with compiling(CPU) as result:
        compile(model, inputs=IMAGES, **SETTINGS)
    return engine_of(result.engines[0]).network


def wiring(built):
    return [(layer.name, [x and x.name for x in layer.inputs]) for layer in built.layers]


def test_compiling_twice_gives_the_same_network():
    assert wiring(network(Model())) == wiring(network(Model()))


@thorough_only
def test_network_does_not_depend_on_the_process():
    code = "from tests.compiler.test_lifecycle import *; print(wiring(network(Model())))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == str(wiring(network(Model())))


@pytest.mark.filterwarnings("ignore::torchtrt_dyn.GuardWarning")
def test_refit_finds_every_weight_by_name():
    """Refit converts the new model, with no guard enforced, and matches its weights by name."""
    built = network(Model(0)).weights
    new = network(Model(1), torch_tensorrt.compile).weights
    weights = {name for name, value in built.items() if value.is_floating_point()}
    assert weights <= new.keys()
    assert sum(not torch.equal(built[name], new[name]) for name in weights) == 3


def test_network_needs_no_plugin():
    assert not any("PLUGIN" in layer.type_name for layer in network(Model()).layers)


def image():
    return torch.rand(3, 2, 10, 13, device=DEVICE)


def test_saved_program_runs_without_the_pack(tmp_path):
    model, x = Model().to(DEVICE), image()
    torch.export.save(torchtrt_dyn.export(model, IMAGES), tmp_path / "model.pt2")
    assert_loads_without_the_pack(tmp_path, x, model(x))


def assert_loads_without_the_pack(folder, x, expected, imports=""):
    torch.save((x, expected), folder / "data.pt")
    code = f"""
import sys, torch
{imports}
x, expected = torch.load("data.pt")
actual = torch.export.load("model.pt2").module()(x)
torch.testing.assert_close(actual, expected, rtol=1e-2, atol=1e-2)
assert "torchtrt_dyn" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
