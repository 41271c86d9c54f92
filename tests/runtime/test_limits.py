"""TensorRT's documented limits: the evaluation refuses the rest, and the pack stays inside."""

import pytest
import torch

from testbed.rows import assert_one_engine, assert_same, case, compiled
from torchtrt_dyn._compat import trt
from torchtrt_dyn.errors import EngineError, NotVerifiedError
from torchtrt_dyn.network import ordering, segments
from torchtrt_dyn.runtime import gpus
from torchtrt_dyn.runtime.cpu.layers import resampling

from ..bare import BUILDER, Bare
from ..harness import each


def scattered(data, positions):
    net = Bare()
    x, at = net.input((2,), (2,), data.dtype), net.integers(positions)
    return net.evaluated(net.add("scatter", x, at, x, trt.ScatterMode.ELEMENT), data)


def test_scatter():
    assert scattered(torch.tensor([1.0, 2]), [1, 0]).tolist() == [2, 1]
    with pytest.raises(NotVerifiedError, match="two values for one place"):
        scattered(torch.tensor([1.0, 2]), [0, 0])
    with pytest.raises(EngineError, match="no booleans"):
        scattered(torch.tensor([True, False]), [1, 0])


def test_top_k_on_an_early_axis():
    net, shape = Bare(), (2, 1, 1, 1, 1)
    layer = net.new("topk", net.input(shape, shape), trt.TopKOperation.MAX, 1, 1)
    with pytest.raises(EngineError, match="last four"):
        net.evaluated(layer.get_output(0), torch.ones(shape))


def test_volumes_on_a_release_without_them(monkeypatch):
    if not resampling.SAMPLES_VOLUMES:
        pytest.skip("this release does not take the layer")
    monkeypatch.setattr(resampling, "SAMPLES_VOLUMES", False)
    net, shape = Bare(), (1, 1, 2, 2, 3)
    x = net.input(shape, shape)
    with pytest.raises(EngineError, match="no volumes"):
        net.evaluated(net.add("grid_sample", x, x), torch.ones(shape))


@each(
    [
        case("booleans", lambda m, x: m.scatter(1, x.argsort(1), ~m), "b,t:bool", "b,t"),
        case("early axis", lambda x: (*x.sort(0), x.argmin(1)), "h,3,2,1,2,2"),
        case("integers", lambda a, b: a & b, "t:int", "t:int"),
    ]
)
def test_the_pack_stays_inside(row):
    layers = assert_one_engine(row, "inputs").layers
    negations = [x for x in layers if x.type_name == "UNARY" and x.op.name == "NEG"]
    assert all(layer.dtype.is_floating_point for layer in negations)


@pytest.mark.parametrize("most_merged", [2**18, 0])
def test_long_sorts_keep_ties_and_nans_in_order(most_merged, monkeypatch):
    def fn(x):
        return x.argsort(stable=True), x.argsort(stable=True, descending=True)

    monkeypatch.setattr(ordering, "_MOST_MERGED", most_merged)
    row = case("long", fn, "2,t", ranges={"t": (8, 4094, 5000)})
    with compiled(row, "inputs") as model:
        assert any(x.type_name == "TRIP_LIMIT" for x in model.layers) == (not most_merged)
        for n in (8, 4094, 5000):
            x = row.tensors({"t": n})[0].round()
            x[:, 1::9], x[:, 2::9], x[:, 3::9] = torch.nan, torch.inf, -torch.inf
            assert_same(tuple(model.module(x)), fn(x))


def test_many_rows_merge_by_sorting(monkeypatch):
    def fn(x, i, v):
        return [x.scatter_reduce(0, i, v, how, include_self=False) for how in ("amin", "mean")]

    monkeypatch.setattr(segments, "_MOST_PAIRS", 0)
    inputs = "h", "t:long", "t"
    assert_one_engine(case("sorted", fn, *inputs, integers=(0, 5), tolerance=1e-5), "inputs")


def test_networks_are_strongly_typed_by_default():
    with compiled(case("typed", torch.relu, "b,t")) as model:
        (ctx,) = model.networks
    assert getattr(ctx.compilation_settings, "use_explicit_typing", True)


@pytest.mark.skipif(not gpus.IS_RTX, reason="only TensorRT-RTX names cards")
def test_a_card_with_no_name_is_the_current_one(monkeypatch):
    with pytest.raises(ValueError, match="does not know"):
        gpus.parse("sm_61")
    monkeypatch.setattr(gpus, "_present", lambda: [61])
    assert gpus.parse("sm_61") == [61]
    config = gpus.aim_at_this_card(BUILDER.create_builder_config)
    assert config.get_compute_capability(0) == trt.ComputeCapability.CURRENT
