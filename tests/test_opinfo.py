"""PyTorch's own samples of each operator, with their sizes made dynamic."""

import random
import warnings

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import torchtrt_dyn
from testbed.rows import DEVICE, SETTINGS, Function, answer_or_error, assert_same, ranged
from torchtrt_dyn._compat import pytree, torch_tensorrt
from torchtrt_dyn.checking.engines import compiling

from .harness import IS_THOROUGH

SAMPLES_EACH = 25 if IS_THOROUGH else 1

MOVING = """
    tile repeat repeat_interleave expand broadcast_to pixel_shuffle pixel_unshuffle channel_shuffle
    constant_pad_nd pad.constant pad.reflect pad.replicate pad.replicate_negative pad.circular
    slice select narrow split split.list_args split_with_sizes chunk unbind slice_scatter
    select_scatter flip roll diagonal diagonal_scatter index_select cat unfold as_strided
    narrow_copy unsafe_split unsafe_chunk
    view reshape flatten unflatten permute transpose squeeze squeeze.multiple unsqueeze
    interpolate.nearest interpolate.nearest-exact max_pool1d max_pool2d max_pool3d
    adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d
""".split()  # noqa: SIM905
BLENDING = """
    interpolate.linear interpolate.bilinear interpolate.bicubic interpolate.trilinear
    interpolate.area _upsample_bilinear2d_aa cumsum avg_pool1d avg_pool2d avg_pool3d
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
""".split()  # noqa: SIM905


def short_name(op):
    return op.full_name.removeprefix("nn.functional.")


def is_covered(op, sample):
    """Counts in a tensor and the indices of a maximum are stock's, and so is dilated pooling."""
    if op.name == "repeat_interleave":
        return isinstance(sample.kwargs["repeats"], int)
    if "max_pool" in op.name:
        wants_indices = sample.kwargs.get("return_indices") or sample.args[1:] == (True,)
        return not wants_indices and set(pytree.tree_leaves(sample.kwargs.get("dilation", 1))) == {
            1
        }
    return True


# By an operator's name and the numbers of its samples.
EXPECTED_FAILURES = {
    "TensorRT's pooling has no divisor_override, so it is left to PyTorch": {
        "avg_pool2d": (0, 1, 2, 3, 4),
        "avg_pool3d": (1, 2, 4, 5),
    },
    "with ceil_mode, TensorRT cannot count the padding and not the overhang": {
        "avg_pool1d": (2, 6),
        "avg_pool2d": (5,),
        "avg_pool3d": (6,),
    },
    "PyTorch cannot export a start that is held in a tensor": {"narrow": (1, 3, 5, 7, 9)},
}


def drawn():
    ops = [op for op in op_db if short_name(op) in MOVING + BLENDING]
    assert {short_name(op) for op in ops} == {*MOVING, *BLENDING}
    for op in ops:
        samples = enumerate(op.sample_inputs("cpu", torch.float32))
        samples = [(i, sample) for i, sample in samples if is_covered(op, sample)]
        for i, sample in random.Random(0).sample(samples, min(len(samples), SAMPLES_EACH)):
            marks = [
                pytest.mark.xfail(reason=reason)
                for reason, numbers in EXPECTED_FAILURES.items()
                if i in numbers.get(short_name(op), ())
            ]
            yield pytest.param(op, sample, id=f"{op.full_name}-{i}", marks=marks)


@pytest.mark.parametrize(("op", "sample"), list(drawn()))
def test_sample(op, sample):
    leaves, nesting = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
    tensors = [x.to(DEVICE).contiguous() for x in leaves if isinstance(x, torch.Tensor)]
    tolerance = 1e-4 if short_name(op) in BLENDING else 0

    def fn(*inputs):
        given = iter(inputs)
        filled = [next(given) if isinstance(x, torch.Tensor) else x for x in leaves]
        args, kwargs = nesting.unflatten(filled)
        # Some samples change nothing, and an engine must compute something.
        return tuple(-x for x in pytree.tree_leaves(op.op(*args, **kwargs)))

    def grown(x, extra):
        return [n + extra * (n > 1 and x.is_floating_point()) for n in x.shape]

    specs = [
        x
        if grown(x, 2) == list(x.shape)
        else ranged(*zip(x.shape, x.shape, grown(x, 2), strict=True))
        for x in tensors
    ]
    with warnings.catch_warnings(), compiling(DEVICE) as result, torchtrt_dyn.enforce_guards():
        warnings.simplefilter("ignore", torchtrt_dyn.GuardWarning)
        program = torchtrt_dyn.export(Function(fn), specs)
        engine = torch_tensorrt.dynamo.compile(program, tensors, **SETTINGS)
    assert (len(result.engines), result.left_to_pytorch) == (1, [])

    assert_same(tuple(pytree.tree_leaves(engine(*tensors))), fn(*tensors), tolerance)
    for extra in (1, 2):
        larger = [
            torch.randn(grown(x, extra), device=DEVICE) if x.is_floating_point() else x
            for x in tensors
        ]
        answer_or_error(
            lambda *xs: tuple(pytree.tree_leaves(engine(*xs))), fn, *larger, tolerance=tolerance
        )
