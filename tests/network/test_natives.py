"""Which layer is chosen where plain TensorRT is installed.

TensorRT-RTX lets a network have NonZero and NMS, so those are evaluated, though not built. It takes
no plugin, so conversion stops where the pack asks for one.
"""

from dataclasses import replace

import pytest
import torch

from testbed.natives import NATIVES
from testbed.rows import CPU, SETTINGS, assert_one_engine, assert_same, export
from torchtrt_dyn._compat import REPORTS_FAILED_RUNS, TRTInterpreter, pytree, torch_tensorrt, trt
from torchtrt_dyn.checking.parts import building_on
from torchtrt_dyn.network import natives
from torchtrt_dyn.network.layers import Layers
from torchtrt_dyn.network.natives import Native
from torchtrt_dyn.runtime.cpu.network import Network

from ..harness import each


class Reached(BaseException):
    pass


def converted(row, monkeypatch, **settings):
    """What `Reached` holds: the first plugin that is asked for, or else the whole network."""
    construct = TRTInterpreter._construct_trt_network_def

    def stop_before_the_build(interpreter):
        construct(interpreter)
        raise Reached(Network(interpreter.ctx.net, interpreter.ctx.weight_refit_map), interpreter)

    def stop_at_a_plugin(layers, native, inputs, **fields):
        raise Reached(native, [(x.dtype.name, len(x.shape)) for x in inputs], fields)

    monkeypatch.setattr(natives, "installed", lambda: frozenset(Native))
    monkeypatch.setattr(TRTInterpreter, "_construct_trt_network_def", stop_before_the_build)
    monkeypatch.setattr(Layers, "plugin", stop_at_a_plugin)
    with building_on(CPU), pytest.raises(Reached) as reached:
        program, inputs = export(row, device=CPU), row.tensors(device=CPU)
        torch_tensorrt.dynamo.compile(program, inputs=inputs, **SETTINGS, **settings)
    return reached.value.args


def kinds(network):
    return {layer.type_name for layer in network.layers}


@pytest.mark.parametrize("native", [Native.NON_ZERO, Native.NMS])
def test_a_layer_takes_the_place_of_its_formula(native, monkeypatch):
    row = NATIVES[native]
    network, _ = converted(row, monkeypatch)
    assert native.name in kinds(network) and "TRIP_LIMIT" not in kinds(network)
    for sizes in row.sweep(row.letters("dynamic")):
        inputs, ticket = row.tensors(sizes, CPU), [] if REPORTS_FAILED_RUNS else [torch.tensor([7])]
        expected = pytree.tree_leaves(row.fn(*inputs))
        assert_same(network.evaluate([*inputs, *ticket]), [*expected, *ticket])


def test_more_boxes_than_the_layer_sees_take_the_loop(monkeypatch):
    network, _ = converted(replace(NATIVES[Native.NMS], ranges={"n": (2, 9, 5001)}), monkeypatch)
    assert "NMS" not in kinds(network) and "TRIP_LIMIT" in kinds(network)


POOLING = {"output_height": 2, "output_width": 2, "spatial_scale": 0.5, "sampling_ratio": 2}


@pytest.mark.parametrize(
    "expected",
    [
        (
            Native.SCATTER_REDUCE,
            [("FLOAT", 2), ("INT64", 2), ("FLOAT", 2)],
            {"axis": 0, "reduction": "add"},
        ),
        (
            Native.ROI_ALIGN,
            [("FLOAT", 4), ("FLOAT", 2), ("INT32", 1)],
            POOLING | {"mode": 1, "coordinate_transformation_mode": 0},
        ),
        (Native.TOP_K, [("FLOAT", 2)], {"type_id": 0, "k": 4000, "is_largest": 0}),
        (Native.FOURIER, [("FLOAT", 3)], {"inverse": 0, "onesided": 0, "ndims": 1}),
    ],
    ids=lambda expected: expected[0].name,
)
def test_a_plugin_is_asked_for_as_its_source_wants(expected, monkeypatch):
    assert converted(NATIVES[expected[0]], monkeypatch) == expected


def test_the_lean_runtime_gets_no_plugin(monkeypatch):
    network, _ = converted(NATIVES[Native.FOURIER], monkeypatch, version_compatible=True)
    assert "MATRIX_MULTIPLY" in kinds(network)


def test_fields():
    text, whole, real = natives.field("a", "add"), natives.field("a", 1), natives.field("a", 1.0)
    assert (text.type, text.size) == (trt.PluginFieldType.CHAR, 3)
    assert (whole.data.dtype, real.data.dtype) == ("int32", "float32")


@each([NATIVES[Native.SCATTER_REDUCE], NATIVES[Native.TOP_K]])
def test_with_what_is_installed(row):
    model = assert_one_engine(row, "inputs")
    assert "TRIP_LIMIT" not in kinds(model.evaluation)
