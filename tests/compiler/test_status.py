"""A run that stops halfway raises, also where the runtime returns an earlier call's outputs."""

from contextlib import suppress

import pytest
import torch

import torchtrt_dyn
from testbed.engines import compiling
from testbed.rows import DEVICE, SETTINGS, Function, assert_same, ranged
from torchtrt_dyn._compat import REPORTS_FAILED_RUNS
from torchtrt_dyn.checking import building
from torchtrt_dyn.errors import EngineError
from torchtrt_dyn.runtime.cpu.layers import EVALUATORS
from torchtrt_dyn.runtime.cpu.network import Network

pytestmark = pytest.mark.skipif(REPORTS_FAILED_RUNS, reason="this release's runtime raises")

INPUTS = [ranged((4, 6, 9))]
TAKEN = torch.tensor([1.0, -1, 2, 3], device=DEVICE)


def first_three(x):
    found = x[x > 0]
    torch._check(found.shape[0] >= 3)
    return found[:3] * 2


def largest(x):
    return (x[x > 0] * 2).amax(0), x + 1


# Each with values at which eager raises.
STOPPING = {
    "a check": (first_three, -TAKEN),
    "an operator's condition": (largest, -TAKEN.abs()),
    "index_put": (lambda x: x.index_put((x > 0,), x[:3] * 2), TAKEN.abs()),
    "masked_scatter": (lambda x: x.masked_scatter(x > 0, x[:3] * 2), TAKEN.abs()),
    "item": (lambda x: x.narrow(0, 0, (x > 0).sum().item() + 1) * 2, TAKEN.abs()),
}


@pytest.fixture
def ignoring_failures(monkeypatch):
    """As `run_output_allocator` does in Torch-TensorRT's execute_engine.cpp."""
    evaluate, last = Network.evaluate, {}

    def heedless(network, inputs):
        with suppress(EngineError):
            last[network] = evaluate(network, inputs)
        return [x.clone() for x in last[network]]

    monkeypatch.setattr(Network, "evaluate", heedless)


def compiled(fn, **settings):
    with compiling(DEVICE) as parts:
        return torchtrt_dyn.compile(Function(fn), INPUTS, **SETTINGS | settings), parts


def assert_raises_and_recovers(module, fn, refused):
    assert_same(module(TAKEN), fn(TAKEN))
    with pytest.raises((RuntimeError, IndexError)):
        fn(refused.cpu())
    with pytest.raises(RuntimeError, match="The engine stopped"):
        module(refused)
    assert_same(module(TAKEN * 2), fn(TAKEN * 2))


@pytest.mark.parametrize(("fn", "refused"), STOPPING.values(), ids=STOPPING)
def test_no_call_gets_an_earlier_calls_outputs(fn, refused, ignoring_failures):
    module, parts = compiled(fn)
    assert len(parts.engines) == 1 and not parts.left_to_pytorch
    assert_raises_and_recovers(module, fn, refused)


@pytest.mark.parametrize(
    "settings", [{"use_fast_partitioner": False}, {"torch_executed_ops": {"aten.add.Tensor"}}]
)
def test_among_other_parts(settings, ignoring_failures):
    def fn(x):
        return first_three(x * 3 + 0.5).sum() + x.sin()

    module, _ = compiled(fn, require_full_compilation=False, **settings)
    assert_raises_and_recovers(module, fn, -TAKEN)


def test_under_torch_compile(ignoring_failures):
    fn, refused = STOPPING["index_put"]
    with compiling(DEVICE) as parts, torch.inference_mode():
        module = torch.compile(fn, backend="tensorrt", options=SETTINGS)
        module(TAKEN)
        assert_raises_and_recovers(module, fn, refused)
    assert parts.engines and not parts.left_to_pytorch


def test_a_module_from_inference_mode_runs_outside_it(ignoring_failures):
    with torch.inference_mode():
        module, _ = compiled(first_three)
    assert_raises_and_recovers(module, first_three, -TAKEN)


@pytest.mark.skipif(DEVICE.type == "cuda", reason="a GPU's order of layers cannot be chosen")
def test_a_status_that_is_written_before_the_failure_is_void(monkeypatch):
    fn, refused = STOPPING["masked_scatter"]
    module, _ = compiled(fn)
    assertion = EVALUATORS["ASSERTION"]
    monkeypatch.setitem(EVALUATORS, "ASSERTION", lambda layer, x: assertion(layer, x | True))
    assert_raises_and_recovers(module, fn, refused)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.index_put((x > 0,), x[:1] * 2),
        lambda x: x.masked_scatter(x > 0, x * 2),
        lambda x: x.index_put((x.argsort(),), x * 2),
    ],
    ids=["one value", "enough values", "positions"],
)
def test_an_engine_that_cannot_stop_has_no_status_output(fn):
    module, parts = compiled(fn)
    assert not parts.engines[0].requires_output_allocator and not list(module.buffers())


def test_a_report_runs_with_a_status_output_and_its_plan_has_none(ignoring_failures, monkeypatch):
    monkeypatch.setattr(building, "_overlooks_a_stop", lambda device: True)
    report = torchtrt_dyn.check(Function(first_three), INPUTS, samples=[TAKEN])
    assert report.ok and "number_of_this_call" not in str(report)
    assert_raises_and_recovers(report.run, first_three, -TAKEN)
