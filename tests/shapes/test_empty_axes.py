"""Operators that accept some empty axes in eager PyTorch, and refuse others."""

import pytest

from ..chains import Chain, assert_promise

OPERATORS = {
    "im2col": "F.unfold(x, 2, padding=1)",
    "col2im": "F.fold(x.flatten(2).tile(1, 4, 1), (x.shape[2] + 1, x.shape[3] + 1), 2)",
    "reflect": "F.pad(x, (1, 0, 0, 0), 'reflect')",
    "replicate": "F.pad(x, (1, 1, 1, 1), 'replicate')",
    "circular": "F.pad(x, (1, 0, 0, 0), 'circular')",
    "nearest": "F.interpolate(x, (3, 3))",
    "bilinear": "F.interpolate(x, (3, 3), mode='bilinear')",
    "antialias": "F.interpolate(x, (3, 3), mode='bilinear', antialias=True)",
    "adaptive_avg": "F.adaptive_avg_pool2d(x, (2, 3))",
    "adaptive_max": "F.adaptive_max_pool2d(x, (2, 3))",
    "adaptive_max_unbatched": "F.adaptive_max_pool3d(x, (2, 2, 3))",
    "max_pool": "F.max_pool2d(x, 2, 1, 1, ceil_mode=True)",
    "avg_pool": "F.avg_pool2d(x.flatten(0, 1), 2, 1, 1)",
    "padded_max_pool": "F.max_pool2d(F.pad(x, (1, 1, 1, 1), value=-torch.inf), 2)",
    "padded_avg_pool": "F.avg_pool2d(F.pad(x, (1, 1, 1, 1)), 2)",
    "pixel_shuffle": "F.pixel_shuffle(x.tile(4, 1, 1), 2)",
    "channel_shuffle": "F.channel_shuffle(x.tile(2, 1, 1), 2)",
}


@pytest.mark.parametrize("axis", [0, 1, 3], ids=["batch", "channels", "width"])
@pytest.mark.parametrize("name", OPERATORS)
def test_an_axis_that_becomes_empty(name, axis):
    axes = [(1, 3, 4) if i == axis else (2, 2, 2) for i in range(4)]
    shorter = f"x.narrow({axis}, 1, s[{axis}] - 1)"
    assert_promise(Chain(axes, "float32", [shorter, OPERATORS[name]]))
