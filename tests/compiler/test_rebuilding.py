"""Under `torch.compile`: frozen weights, profiles that grow, and writes."""

import pytest
import torch
from torch import nn

from testbed.cost import measuring
from testbed.engines import compiling
from testbed.rows import CPU, DEVICE, SETTINGS, assert_same
from torchtrt_dyn.runtime.cpu.engine import engine_of


@pytest.fixture
def built():
    torch.compiler.reset()
    with compiling(DEVICE) as result, torch.no_grad():
        yield result
    assert result.engines and not result.left_to_pytorch


def network():
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(2), nn.Conv1d(4, 2, 1)
    return nn.Sequential(*layers).eval().to(DEVICE)


def for_tensorrt(model, dynamic=None, **options):
    return torch.compile(model, backend="tensorrt", dynamic=dynamic, options=SETTINGS | options)


def image(side=8):
    return torch.rand(2, 2, side, side + 1, device=DEVICE)


def test_frozen_weights_fold(built):
    kernels = []
    for freezes in (False, True):
        with measuring() as cost:
            for_tensorrt(network(), freeze_weights=freezes)(image())
        kernels.append(cost.kernels)
    assert kernels[1] < kernels[0]


def step(model, **options):
    for weight in model.parameters():
        weight.grad = torch.ones_like(weight)
    torch.optim.Adam(model.parameters(), lr=0.1, **options).step()


CHANGES = {
    "load_state_dict": lambda model: model.load_state_dict(network().state_dict()),
    "step": step,
    "fused step": lambda model: step(model, fused=True),
    "replaced": lambda model: setattr(model[0], "weight", network()[0].weight),
    "buffer": lambda model: model[1].running_mean.add_(1),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_frozen_weight_is_never_stale(built, change):
    model, x = network(), image()
    engine = for_tensorrt(model, freeze_weights=True)
    before = engine(x)
    assert_same(engine(x), model(x), 1e-4)
    assert len(built.engines) == 1
    CHANGES[change](model)
    assert_same(engine(x), model(x), 1e-4)
    assert not torch.allclose(engine(x), before) and len(built.engines) == 2


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("freezes", [False, True])
@pytest.mark.parametrize("owner", [nn.utils, nn.utils.parametrizations])
def test_weight_norm_does_not_split(built, owner, freezes):
    model, x = owner.weight_norm(nn.Conv2d(2, 3, 3).to(DEVICE)), image()
    assert_same(for_tensorrt(model, freeze_weights=freezes)(x), model(x), 1e-4)
    assert len(built.engines) == 1


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_float_that_changes_is_never_stale(built, dynamic):
    engine, x = for_tensorrt(lambda x, least: x >= least, dynamic), image()
    for least in (0.2, 0.4, 0.6, 0.8):
        assert_same(engine(x, least), x >= least)


def test_the_item_of_an_input_is_read_at_each_call(built):
    def fn(x, n):
        return x * n.item()

    engine, x = torch.compile(fn, backend="tensorrt", fullgraph=True, options=SETTINGS), image()
    for n in (2, 3, 4):
        assert_same(engine(x, torch.tensor(n, device=DEVICE)), x * n)


def test_profile_grows_a_thousandfold_in_few_builds(built):
    engine = for_tensorrt(lambda x: x.flip(0) + 1, dynamic=True)
    for n in (int(10 * 1.3**k) for k in range(28)):
        assert_same(engine(x := torch.rand(n, device=DEVICE)), x.flip(0) + 1)
    assert 2 < len(built.engines) <= 8


@pytest.mark.skipif(DEVICE != CPU, reason="reads the evaluation's profile")
def test_marked_range_is_the_profile_and_a_guard_inside_compiles_again(built):
    def fn(x):
        return x * 2 if x.shape[0] % 4 else x + 1

    engine = for_tensorrt(fn)
    for n in (9, 12, 5, 40):
        torch._dynamo.mark_dynamic(x := torch.rand(n), 0, min=5, max=40)
        assert_same(engine(x), fn(x))
    shapes = [engine_of(one).input_specs[0].shape for one in built.engines]
    assert [(s["min_shape"], s["max_shape"]) for s in shapes] == [((5,), (40,))] * 2


def test_writes_are_kept(built):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(1, device=DEVICE))

        def forward(self, x):
            return x.mul_(2) + self.count.add_(1)

    model, x = Counting(), torch.ones(3, device=DEVICE)
    engine = for_tensorrt(model, freeze_weights=True)
    assert [engine(x)[0].item() for _ in range(2)] == [3, 6] and model.count == 2 and x[0] == 4


def test_a_size_is_an_integer_after_a_graph_break(built):
    def fn(x):
        y = x.repeat(2)
        n = y.shape[0] // 3
        torch._dynamo.graph_break()
        return y.clamp(min=0, max=n), n

    x = torch.arange(7.0, device=DEVICE)
    assert_same(for_tensorrt(fn, dynamic=True)(x), fn(x))


def test_an_axis_is_no_input_of_its_own(built):
    def fn(x):
        return nn.functional.pad(x, (0, -x.shape[-1] % 4))

    assert_same(for_tensorrt(fn, dynamic=True)(x := image()), fn(x))
    assert DEVICE != CPU or len(engine_of(built.engines[0]).input_specs) == 1


def test_a_buffer_that_is_assigned_to_itself_causes_no_new_build(built):
    class Centring(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.ones(1, device=DEVICE))

        def forward(self, x):
            self.mean = self.mean.type_as(x)
            return x - self.mean

    engine, x = for_tensorrt(model := Centring(), freeze_weights=True), image()
    for _ in range(3):
        assert_same(engine(x), x - 1)
    assert len(built.engines) == 1 and not list(model.parameters())
