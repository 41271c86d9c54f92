from functools import partial

import torch
import torch.nn.functional as F

from testbed.rows import DEVICE, assert_one_engine, case

from ..harness import each_sampling

WEIGHT = torch.linspace(-1, 1, 4 * 3 * 3 * 2, device=DEVICE).sin().reshape(4, 3, 3, 2)


def modulated(x, style, convolve, weight=WEIGHT, **options):
    """As in StyleGAN, each image is a group with kernels of its own."""
    kernels = (weight * style[:, None, None, None, None]).flatten(0, 1)
    return convolve(x.flatten(0, 1)[None], kernels, groups=x.shape[0], **options)


def upsampled(x, style):
    options = {"stride": (2, 3), "padding": (1, 2), "output_padding": (1, 0), "dilation": (1, 2)}
    return modulated(x, style, F.conv_transpose2d, WEIGHT.transpose(0, 1), **options)


def same_padding(x):
    return F.conv2d(x, WEIGHT, WEIGHT[:, 0, 0, 0], 2, (x.shape[2] % 2, x.shape[3] % 3))


def long_filter(x, kernel):
    return F.conv1d(x, kernel, kernel.sum((1, 2)), padding=kernel.shape[2] - 1, groups=2)


def row(name, fn, *inputs):
    return case(name, fn, *inputs, tolerance=1e-4)


@each_sampling(
    [
        row("groups", lambda x, s: modulated(x, s, F.conv2d, stride=2, padding=1), "b,3,h,w", "b"),
        row("transposed groups", upsampled, "b,3,h,w", "b"),
        row("padding", same_padding, "b,3,h,w"),
        row("a long filter", long_filter, "b,4,t", "6,2,d"),
        row("channels", F.conv3d, "2,c,3,h,4", "2,c,2,3,1"),
    ],
    "inputs",
    "compile",
)
def test_is_one_engine(row, entry):
    assert_one_engine(row, entry)


def test_a_template_of_any_size():
    fn = partial(F.conv2d, dilation=(1, 2))
    assert_one_engine(row("a template", fn, "b,2,h,t", "3,2,n,m"), "inputs")
