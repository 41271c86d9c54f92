"""What cannot be loaded, saved or refitted says why."""

import pytest
import torch

import torchtrt_dyn
from testbed.engines import compiling
from testbed.refitting import as_with_a_gpu
from testbed.rows import CPU, DEVICE, SETTINGS, Function, assert_same, ranged
from testbed.uses import KINDS, REFITTABLE
from torchtrt_dyn._compat import IS_RTX, RELEASE, torch_tensorrt

no_gpu_only = pytest.mark.skipif(DEVICE != CPU, reason="is about a machine with no GPU")
from_2_14 = pytest.mark.skipif(RELEASE < (2, 14), reason="2.11 saves through its C++ runtime")


def saved(folder):
    kind = KINDS["state"]
    torchtrt_dyn.check(kind.model(), [kind.spec()]).save_engine(folder / "model.plan")
    return folder / "model.plan"


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("plan"))


@pytest.mark.skipif(not IS_RTX, reason="only TensorRT-RTX's header is read")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda plan: b"", "no plan"),
        (lambda plan: plan[:-1], "damaged"),
        (lambda plan: b"ftrt" + plan[4:], "built by plain TensorRT"),
        (lambda plan: plan[:24] + bytes([9, 9, 0, 1]) + plan[28:], r"by TensorRT-RTX 9\.9\.0\.1"),
    ],
)
def test_a_plan_that_cannot_be_loaded(plan, tmp_path, change, message):
    (tmp_path / "other.plan").write_bytes(change(plan.read_bytes()))
    with pytest.raises(ValueError, match=message):
        torchtrt_dyn.load(tmp_path / "other.plan")


def test_a_missing_plan(tmp_path):
    with pytest.raises(ValueError, match="No such file"):
        torchtrt_dyn.load(tmp_path / "model.plan")


@no_gpu_only
def test_a_plan_needs_a_gpu(plan):
    with pytest.raises(ValueError, match="needs a GPU"):
        torchtrt_dyn.load(plan)


def test_state_is_reset_and_must_lie_beside_the_plan(tmp_path):
    x = torch.rand(3, 32, device=DEVICE)
    with compiling(DEVICE), as_with_a_gpu():
        module = torchtrt_dyn.load(saved(tmp_path))
        first, second = (module(x)["output0"].clone() for _ in range(2))
        module.reset()
        assert torch.equal(module(x)["output0"], first) and not torch.equal(first, second)
        with pytest.raises(ValueError, match=r"x is \[9, 32\], outside"):
            module(x.repeat(3, 1))
        (tmp_path / "model.state.pt").write_bytes(b"not an archive")
        with pytest.raises(ValueError, match=r"state\.pt.*damaged"):
            torchtrt_dyn.load(tmp_path / "model.plan")
        (tmp_path / "model.state.pt").unlink()
        with pytest.raises(ValueError, match="state total, whose first value"):
            torchtrt_dyn.load(tmp_path / "model.plan")


@from_2_14
@pytest.mark.parametrize("kind", ["state", "sizes from values", "branching"])
def test_a_saved_module_has_nothing_of_the_pack(kind, tmp_path):
    kind, file = KINDS[kind], str(tmp_path / "model.pt2")
    with compiling(DEVICE), torch.no_grad():
        torch_tensorrt.save(module := kind.compiled(), file, retrace=False)
        with torchtrt_dyn.disabled():
            program = torch_tensorrt.load(file)
        assert "torchtrt_dyn" not in str([n.target for n in program.graph.nodes if n.args])
        assert_same(program.module()(x := torch.randn(5, 32, device=DEVICE)), module(x))


@from_2_14
@pytest.mark.filterwarnings("ignore")
def test_a_module_of_several_engines_is_neither_saved_nor_refitted(tmp_path):
    model, spec = Function(lambda x: (x + 1, x * 2) if len(x) > 4 else x - 1), ranged((2, 3, 8))
    with compiling(DEVICE):
        module = torchtrt_dyn.compile(model, [spec], **SETTINGS)
    with pytest.raises(ValueError, match="an engine for each side"):
        torch_tensorrt.save(module, str(tmp_path / "model.pt2"))
    with pytest.raises(ValueError, match="an engine for each side"):
        torch_tensorrt.dynamo.refit_module_weights(module, torchtrt_dyn.export(model, [spec]))
    assert not any(tmp_path.iterdir())


@no_gpu_only
def test_an_engine_for_refit_needs_a_gpu():
    with compiling(CPU), pytest.raises(ValueError, match="refitted needs a GPU"):
        KINDS["plain"].compiled(**REFITTABLE)
