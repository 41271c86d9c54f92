import pytest
import torch
from torch import nn

from testbed.rows import assert_one_engine, case, compiled, layer


def normalized(convolution, norm, call=lambda pair, x: pair(x)):
    norm.running_mean.uniform_(-1, 1, generator=torch.Generator().manual_seed(1))
    norm.running_var.uniform_(0.5, 2, generator=torch.Generator().manual_seed(2))
    return layer(nn.Sequential(convolution, norm), call)


def is_folded(fn, inputs="b,4,h,w"):
    model = assert_one_engine(case("norm", fn, inputs, tolerance=1e-4))
    return not any("batch_norm" in one.name for one in model.layers)


@pytest.mark.parametrize("has_bias", [False, True])
def test_folds(has_bias):
    images = nn.Conv2d(4, 6, 3, groups=2, bias=has_bias), nn.BatchNorm2d(6, affine=not has_bias)
    assert is_folded(normalized(*images))
    assert is_folded(normalized(nn.Conv1d(4, 2, 1, bias=has_bias), nn.BatchNorm1d(2)), "b,4,t")


def test_stays_where_it_must():
    def both(pair, x):
        y = pair[0](x)
        return y + pair[1](y)

    def pooled(pair, x):
        return pair(x).relu().mean((2, 3))

    assert not is_folded(normalized(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), both))
    assert not is_folded(normalized(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), pooled))
    assert not is_folded(
        normalized(nn.Conv2d(4, 4, 1, groups=4), nn.BatchNorm2d(4), lambda pair, x: pair(x) + x)
    )
    assert not is_folded(normalized(nn.ConvTranspose2d(4, 4, 3), nn.BatchNorm2d(4)))


@pytest.mark.parametrize("is_immutable", [False, True])
def test_a_refit_finds_the_norms_weights(is_immutable):
    row = case("norm", normalized(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)), "b,4,h,w")
    with compiled(row, dryrun=True, immutable_weights=is_immutable) as model:
        parts = list(model.module.children())
    assert any("batch_norm" in part.code for part in parts) != is_immutable
