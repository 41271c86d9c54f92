import pytest
import torch
import torch.nn.functional as F
from torch import nn

from testbed.engines import compiling
from testbed.models import to_multiple
from testbed.rows import (
    CPU,
    DEVICE,
    ENTRY_POINTS,
    SETTINGS,
    assert_one_engine,
    assert_same,
    case,
    compiled,
)
from torchtrt_dyn._compat import torch_tensorrt

from ...harness import each

aten = torch.ops.aten
KERNEL = torch.linspace(-1, 1, 4 * 3 * 3 * 3).reshape(4, 3, 3, 3)


def convolve(x):
    return F.conv2d(x, KERNEL.to(x.device), stride=2)


@each(
    [case("pad", lambda x: convolve(to_multiple(x, 4, "constant")), "b,3,h,w", tolerance=1e-5)],
    ENTRY_POINTS,
)
def test_symbolic_pad_before_a_convolution(row, entry):
    assert aten.constant_pad_nd.default in assert_one_engine(row, entry).converted


def test_static_zero_pad_still_folds_beside_a_symbolic_one():
    def model(x):
        return convolve(F.pad(to_multiple(x, 4, "constant").relu(), (0, 1, 0, 2)))

    built = assert_one_engine(case("fold", model, "b,3,h,w", tolerance=1e-5), device=CPU)
    (convolution,) = [layer for layer in built.layers if layer.type_name == "CONVOLUTION"]
    assert tuple(convolution.post_padding) == (2, 1)
    assert (
        sum(layer.type_name == "SLICE" and layer.mode.name == "FILL" for layer in built.layers) == 1
    )


@each(
    [case("whole", lambda x: F.pixel_shuffle(F.pad(x, (1, 1, 2, 0), "reflect"), 2), "b,4,h,w")],
    ENTRY_POINTS,
)
def test_experimental_decompositions_keep_the_operators_whole(row, entry):
    model = assert_one_engine(row, entry, enable_experimental_decompositions=True)
    assert {aten.reflection_pad2d.default, aten.pixel_shuffle.default} <= model.converted


def test_torch_tensorrt_compile_with_input_ranges():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, padding_mode="circular"), nn.PixelShuffle(2)
    )
    model = model.eval().to(DEVICE)
    spec = torch_tensorrt.Input(
        min_shape=(1, 3, 8, 8), opt_shape=(2, 3, 16, 20), max_shape=(4, 3, 40, 48)
    )
    with compiling(DEVICE) as result, torch.no_grad():
        engine = torch_tensorrt.compile(model, inputs=[spec], **SETTINGS)
        assert len(result.engines) == 1 and not result.left_to_pytorch
        for shape in [(1, 3, 8, 8), (3, 3, 17, 9), (4, 3, 40, 48)]:
            x = torch.randn(shape, device=DEVICE)
            assert_same(engine(x), model(x), 1e-5)


def test_torch_compile_takes_lengths_past_stocks_profile():
    row = case(
        "audio", lambda x: F.pad(x, (0, -x.shape[-1] % 160)), "1,t", ranges={"t": (2, 16000, 0)}
    )
    with compiled(row, "compile") as model:
        for length, engines in [(401, 1), (30000, 1), (200_001, 2), (500_000, 2)]:
            model.assert_matches_eager({"t": length})
            assert len(model.result.engines) == engines


def test_torch_compile_takes_an_integer_argument_of_either_sign():
    def shift(x, amount):
        return F.pad(x, (amount, 1))

    torch.compiler.reset()
    x = torch.randn(3, 20, device=DEVICE)
    with compiling(DEVICE) as result:
        engine = torch.compile(shift, backend="tensorrt", dynamic=True, options=SETTINGS)
        for amount in (5, 7, 0, -3, -4):
            assert_same(engine(x, amount), shift(x, amount))
        assert result.engines and not result.left_to_pytorch


@pytest.mark.parametrize("key, pack", [(0, lambda x: [x]), ("image", lambda x: {"image": x})])
def test_torch_compile_takes_a_tensor_inside_a_container(key, pack):
    def to_multiple(inputs):
        return F.pad(inputs[key], (0, -inputs[key].shape[-1] % 4))

    torch.compiler.reset()
    with compiling(DEVICE) as result:
        engine = torch.compile(to_multiple, backend="tensorrt", dynamic=True, options=SETTINGS)
        for width in (9, 10, 15):
            inputs = pack(torch.randn(3, width, device=DEVICE))
            assert_same(engine(inputs), to_multiple(inputs))
        assert len(result.engines) == 1 and not result.left_to_pytorch


def test_other_backends_still_get_pytorchs_circular_pad():
    def pad(x):
        return F.pad(x, (2, -1), "circular")

    graphs = []
    backend = torch._dynamo.backends.common.aot_autograd(
        fw_compiler=lambda g, _: graphs.append(g) or g
    )
    x = torch.randn(2, 3, 9, requires_grad=True)
    result = torch.compile(pad, backend=backend, dynamic=True)(x)
    assert_same(result, pad(x))
    assert_same(torch.autograd.grad(result.sum(), x), torch.autograd.grad(pad(x).sum(), x))
    assert "index_select" not in graphs[0].code


def test_tracing_still_rejects_a_circular_pad_that_wraps_twice():
    row = case("twice", lambda x: F.pad(x, (5, 0), "circular"), "b,c,4")
    with pytest.raises(RuntimeError, match="more than once"), compiled(row):
        pass
