import pytest
import torch
from torchvision.models.detection.roi_heads import paste_masks_in_image

from testbed.engines import compiling
from testbed.rows import DEVICE, Function, assert_one_engine, assert_same, case, ranged
from torchtrt_dyn._compat import TRTInterpreter, torch_tensorrt, trt
from torchtrt_dyn.capture.adapters.detectors import _paste
from torchtrt_dyn.operators.fourier import fourier

from ..harness import each


def there_and_back(x):
    spectrum = torch.fft.rfft(x, norm="ortho")
    return torch.view_as_real(spectrum), torch.fft.irfft(spectrum * 2j, x.shape[1], norm="ortho")


@each(
    [
        case("two stages", there_and_back, "b,4000", tolerance=1e-5),
        case("a prime", lambda x: torch.fft.ifft(x).imag * 40, "b,1031", tolerance=1e-5),
        case("any length", there_and_back, "2,t", tolerance=2e-5, ranges={"t": (2, 1500, 20_000)}),
    ]
)
def test_a_long_transform_has_a_small_plan(row):
    (engine,) = assert_one_engine(row, "inputs").result.engines
    assert len(engine.serialized_engine) < 8 * 2**20


def test_the_real_terms_of_a_real_signal_have_an_angle_of_pi():
    def fn(x):
        window = torch.ones(16, device=x.device)
        frames = torch.stft(x, 16, 4, window=window, center=False, return_complex=True)
        return frames.angle()[:, ::8], torch.fft.rfft2(x).angle()[:, :1], torch.fft.fft(x).angle()

    row = case("angle", fn, "2,2*t", tolerance=1e-3)
    assert (fn(*row.tensors())[0] == torch.pi).any()
    assert_one_engine(row, "inputs")


def test_the_operator_is_a_transform_in_eager_too():
    x = torch.randn(3, 5, dtype=torch.complex64)
    parts = fourier(x.real, x.imag, 8, 3, True)
    assert_same(torch.complex(*parts), torch.fft.ifft(x, 8)[:, :3] * 8, 1e-5)


@pytest.mark.parametrize("entry", ["torch.compile", "torch_tensorrt.compile"])
@pytest.mark.parametrize("is_transform", [True, False])
def test_only_a_transform_turns_tf32_off(entry, is_transform, monkeypatch):
    def fn(x):
        return torch.fft.rfft(x).abs() if is_transform else x @ x.T

    allowed, configure = [], TRTInterpreter._populate_trt_builder_config

    def noting(*args):
        allowed.append((config := configure(*args)).get_flag(trt.BuilderFlag.TF32))
        return config

    monkeypatch.setattr(TRTInterpreter, "_populate_trt_builder_config", noting)
    with compiling(DEVICE):
        if entry == "torch.compile":
            torch.compiler.reset()
            options = {"min_block_size": 1}
            torch.compile(fn, backend="tensorrt", dynamic=True, options=options)(
                torch.rand(2, 8, device=DEVICE)
            )
        else:
            torch_tensorrt.compile(Function(fn), inputs=[ranged(2, (4, 8, 9))], min_block_size=1)
    assert allowed == [not is_transform]


def test_masks_are_pasted_with_no_product():
    inputs = torch.rand(2, 1, 4, 4), torch.tensor([[0.0, 1, 5, 6], [-3, 2, 4, 11]])
    program = torch.export.export(Function(lambda *given: _paste(*given, (8, 9))), inputs)
    assert not any("matmul" in str(node.target) for node in program.graph.nodes)
    assert_same(program.module()(*inputs), paste_masks_in_image(*inputs, (8, 9)), 1e-6)
